"""The event clock: devices work at their own pace, and late messages arrive stale."""

import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np
import simpy
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.randomness import Random
from cflenv.common.tensors import take
from cflenv.common.types import Inbox
from cflenv.network.clock import ROUNDING, Clock, Delivery, Outbox, Timing, within_deadline
from cflenv.network.graph import own_rows

LogDeviation = Annotated[float, Field(ge=0, le=5)]


@dataclass(frozen=True)
class Mail:
    """The messages under way, newest first. Times count from the start of the coming round."""

    pools: Tensor  # [networks, max_age · devices, values]
    sender: Tensor  # [networks, receivers, max_age · slots]
    due_s: Tensor  # the same; infinite where nothing is under way
    radio_free_s: Tensor  # [networks, devices], when each has finished its earlier transmissions


class Event(Clock):
    """Rounds close on time, whoever is still training or sending.

    A device sends once it has trained and its radio is free. What arrives after the round has
    closed is aggregated in a later one. Exchanges after a round's first are synchronous.
    """

    keeps_pace = False

    speed_spread: LogDeviation = 0.5
    """Standard deviation of the logarithm of training time between devices. 0: equal speeds."""
    jitter: LogDeviation = 0.0
    """The same between one device's rounds."""
    max_age: Annotated[int, Field(ge=0, le=32)] = 2
    """A message that would be more rounds old than this is given up."""

    def inbox_width(self, num_slots: int, num_devices: int) -> int:
        return max(min((1 + self.max_age) * num_slots, num_devices - 1), num_slots)

    def no_mail(self, message: Tensor, num_devices: int, num_slots: int) -> Mail:
        num_networks, num_values = message.shape
        due_s = message.new_full((num_networks, num_devices, self.max_age * num_slots), torch.inf)
        return Mail(
            pools=message.new_zeros(num_networks, self.max_age * num_devices, num_values),
            sender=own_rows(due_s).expand_as(due_s).contiguous(),
            due_s=due_s,
            radio_free_s=message.new_zeros(num_networks, num_devices),
        )

    def slowness(self, num_devices: int, random: Random) -> Tensor:
        lasting = self.speed_spread * random.at_round(0).normal("speed", num_devices)
        return (lasting + self.jitter * random.normal("jitter", num_devices)).exp()

    def __call__(self, mail: Mail, outbox: Outbox, timing: Timing) -> tuple[Delivery, Mail]:
        if outbox.phase:
            return self._follow_up(mail, outbox, timing)
        peers, transfer = outbox.peers, outbox.transfer
        _, num_devices, num_slots = peers.device.shape
        close_s = timing.round_s + ROUNDING * timing.max_delay_s
        expiry_s = close_s + self.max_age * timing.round_s

        sender = torch.cat([peers.device, mail.sender], -1)
        incoming = outbox.incoming(transfer.sent)
        delay_s = torch.where(incoming, peers.opposite(transfer.delay_s), torch.inf)
        wait_s = torch.cat([delay_s, mail.due_s.clamp(min=0)], -1)
        start_s = outbox.ready_s.maximum(mail.radio_free_s)
        arrived, due_s = _play(sender, wait_s, start_s, num_slots, close_s)
        pool = torch.cat([outbox.pool, mail.pools], 1)
        inbox = self._pack(pool, sender, arrived & outbox.listening[..., None], num_slots)

        time_left_s = (expiry_s - start_s).clamp(min=0)[..., None]
        airtime_s = transfer.delay_s.minimum(time_left_s)
        done_s = (start_s + airtime_s.amax(-1)).clamp(max=expiry_s)
        marks = {"stale_links": inbox.age > 0, "expired_links": transfer.delay_s > time_left_s}
        # The oldest part of the ring falls away.
        kept = slice(self.max_age * num_slots)
        under_way = ((due_s > close_s) & (due_s <= expiry_s))[..., kept]
        mail = Mail(
            pools=pool[:, : self.max_age * num_devices],
            sender=torch.where(under_way, sender[..., kept], own_rows(sender)),
            due_s=torch.where(under_way, due_s[..., kept], torch.inf),
            radio_free_s=torch.where(transfer.sent.any(-1), done_s, mail.radio_free_s),
        )
        return Delivery(inbox, airtime_s, marks), _after(mail, timing.round_s)

    def _follow_up(self, mail: Mail, outbox: Outbox, timing: Timing) -> tuple[Delivery, Mail]:
        """A further exchange, in which a device that is still training has nothing to send."""
        delivery = within_deadline(outbox, timing)
        direct = delivery.inbox
        ready = outbox.ready_s <= timing.duration_s(outbox.phase)
        sender = torch.cat([direct.sender, mail.sender], -1)
        arrived = pad(direct.valid & take(ready, direct.sender), (0, mail.sender.shape[-1]))
        inbox = self._pack(direct.pool, sender, arrived, direct.row.shape[-1])
        airtime_s = delivery.airtime_s * ready[..., None]
        return Delivery(inbox, airtime_s), _after(mail, timing.max_delay_s)

    def _pack(self, pool: Tensor, sender: Tensor, arrived: Tensor, num_slots: int) -> Inbox:
        """The messages that arrived, moved to the front in their order."""
        num_devices = sender.shape[1]
        place = (~arrived).argsort(dim=-1, stable=True)
        place = place[..., : self.inbox_width(num_slots, num_devices)]
        valid, sender = arrived.gather(-1, place), sender.gather(-1, place)
        age = place // num_slots * valid
        return Inbox(pool, age * num_devices + sender, sender, age, valid)


def _after(mail: Mail, elapsed_s: float) -> Mail:
    return replace(mail, due_s=mail.due_s - elapsed_s, radio_free_s=mail.radio_free_s - elapsed_s)


def _play(
    sender: Tensor, wait_s: Tensor, free_s: Tensor, num_slots: int, close_s: float
) -> tuple[Tensor, Tensor]:
    """Run each network's round in SimPy.

    Args:
        sender: Of each message, ``[networks, receivers, places]``. The first ``num_slots`` places
            hold new messages, and the others those that are under way.
        wait_s: A new message's delay, or when an older one is due; infinite in an empty place.
        free_s: When each device has trained and has its radio free.
        num_slots: See ``sender``.
        close_s: When the round closes.

    Returns:
        Which messages are in the inboxes at the close, and when each message arrives.
    """
    num_places = sender.shape[-1]
    arrived, due_s = np.zeros(sender.shape, bool), np.full(sender.shape, np.inf, np.float32)
    tables = (each.flatten(1).tolist() for each in (sender, wait_s, free_s))
    for network, (senders, waits_s, frees_s) in enumerate(zip(*tables, strict=True)):
        calendar = _Calendar(senders, waits_s, num_places, close_s)
        calendar.play(frees_s, num_slots)
        arrived[network].put(list(calendar.inboxes.values()), True)
        due_s[network].put(list(calendar.due_s), list(calendar.due_s.values()))
    return torch.from_numpy(arrived).to(sender.device), torch.from_numpy(due_s).to(sender.device)


class _Calendar(simpy.Environment):
    """One round of one network. A message is known by its index into ``[receivers, places]``.

    A SimPy environment cannot be copied, so it is no part of the state: each round builds its own.
    """

    def __init__(
        self, sender: list[int], wait_s: list[float], num_places: int, close_s: float
    ) -> None:
        super().__init__()
        self.sender, self.wait_s = sender, wait_s
        self.num_places, self.close_s = num_places, close_s
        self.inboxes: dict[tuple[int, int], int] = {}  # by receiver and sender
        self.due_s: dict[int, float] = {}

    def play(self, free_s: list[float], num_slots: int) -> None:
        messages = [index for index, wait_s in enumerate(self.wait_s) if wait_s < math.inf]
        outboxes, under_way = defaultdict[int, list[int]](list), list[int]()
        # Backwards, so that of two messages that are due together the newer arrives last.
        for message in reversed(messages):
            is_new = message % self.num_places < num_slots
            (outboxes[self.sender[message]] if is_new else under_way).append(message)
        simpy.Timeout(self, 0, under_way).callbacks.append(self._send)
        for device, outbox in outboxes.items():
            simpy.Timeout(self, free_s[device], outbox).callbacks.append(self._send)
        self.run()

    def _send(self, radio_is_free: Any) -> None:
        for message in radio_is_free.value:
            simpy.Timeout(self, self.wait_s[message], message).callbacks.append(self._receive)

    def _receive(self, arrival: Any) -> None:
        message = arrival.value
        self.due_s[message] = now_s = self.now
        if now_s <= self.close_s:
            # A radio sends in order, so this replaces an older message from the same sender.
            self.inboxes[message // self.num_places, self.sender[message]] = message
