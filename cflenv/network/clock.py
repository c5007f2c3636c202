"""How long things take, and when messages arrive."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor

from cflenv.common.bounds import NonNegative, Positive
from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.tensors import Tree
from cflenv.common.types import Inbox
from cflenv.network.graph import Peers
from cflenv.network.power import Transfer

ROUNDING = 1e-4
"""How far float rounding may take a time past its deadline, in units of Γ."""


def lateness(delay_s: Tensor, max_delay_s: float) -> Tensor:
    """How far past the deadline each message is, in units of the deadline."""
    overrun = delay_s / max_delay_s - 1
    return torch.where(overrun > ROUNDING, overrun, 0)


@dataclass(frozen=True)
class Timing:
    """A round's timetable: devices train, then send, and aggregate when ``round_s`` is over."""

    round_s: float
    compute_s: float
    max_delay_s: float

    def duration_s(self, num_phases: int) -> float:
        """Each exchange after the first adds Γ."""
        return self.round_s + (num_phases - 1) * self.max_delay_s


@dataclass(frozen=True)
class Outbox:
    """What is sent in one phase."""

    phase: int  # from 0
    pool: Tensor  # [networks, devices, values]: row i is what device i sends
    peers: Peers
    transfer: Transfer
    ready_s: Tensor  # [networks, devices], when in the round each device's training ends
    listening: Tensor  # [networks, devices], who can receive a late message

    def incoming(self, sent: Tensor) -> Tensor:
        """The slots through which the ``sent`` messages come in."""
        lost = self.transfer.lost
        return self.peers.mutual & self.peers.opposite(sent if lost is None else sent & ~lost)


@dataclass(frozen=True)
class Delivery:
    """What came of one phase."""

    inbox: Inbox
    airtime_s: Tensor  # [networks, devices, slots], until a message arrived or its sender gave up
    marks: dict[str, Tensor] = field(default_factory=dict)  # slots to count in results, by name


class Clock(Part):
    """Turns transmissions into inboxes. What is still under way is its *mail*."""

    keeps_pace: ClassVar[bool] = True
    """Whether every device finishes its training within the round."""

    compute_s: NonNegative | None = None
    """How long a typical device trains in a round. Unset: ``network.round_s`` less Γ."""
    flops: Positive | None = None
    """A typical device's operations a second. If it is set, the time of training follows from the
    work: six operations per sample and multiplication of a forward pass."""

    @model_validator(mode="after")
    def _one_way_to_time_training(self) -> Self:
        if self.flops and self.compute_s is not None:
            raise ValueError("compute_s and flops both set the time of training; leave one out")
        return self

    @abstractmethod
    def __call__(self, mail: Tree, outbox: Outbox, timing: Timing) -> tuple[Delivery, Tree]: ...

    def timing(self, round_s: float, max_delay_s: float, num_operations: int = 0) -> Timing:
        """``num_operations`` is the work of one device's training in a round."""
        round_s = max(round_s, max_delay_s)
        compute_s = num_operations / self.flops if self.flops else self.compute_s
        return Timing(
            round_s, round_s - max_delay_s if compute_s is None else compute_s, max_delay_s
        )

    def duration_s(self, deliveries: list[Delivery], timing: Timing) -> Tensor | float:
        """Of a round with these phases: one for all networks, or ``[networks, 1]``."""
        return timing.duration_s(len(deliveries))

    def inbox_width(self, num_slots: int, num_devices: int) -> int:
        """The most messages that can arrive at once, when links have ``num_slots``."""
        return num_slots

    def no_mail(self, message: Tensor, num_devices: int, num_slots: int) -> Tree:
        """The mail before the first round, for a ``message`` of ``[networks, values]``."""
        return None

    def slowness(self, num_devices: int, random: Random) -> Tensor:
        """This round's training times, in units of ``compute_s``."""
        return torch.ones(len(random.key), num_devices, device=random.key.device)


class Rounds(Clock):
    """Synchronous rounds: a message arrives within Γ, or its sender gives up."""

    def __call__(self, mail: Tree, outbox: Outbox, timing: Timing) -> tuple[Delivery, Tree]:
        return within_deadline(outbox, timing), mail

    def timing(self, round_s: float, max_delay_s: float, num_operations: int = 0) -> Timing:
        timing = super().timing(round_s, max_delay_s, num_operations)
        if timing.compute_s + max_delay_s * (1 - ROUNDING) > timing.round_s:
            source = "clock.flops" if self.flops else "clock.compute_s"
            raise ValueError(
                f"training ({timing.compute_s:.3g} s, by {source}) "
                f"and radio.max_delay_s ({max_delay_s}) do not fit in network.round_s ({round_s}); "
                'lengthen the round, or set clock.kind to "slowest" or "event"'
            )
        return timing


class Slowest(Clock):
    """Synchronous rounds that last as long as training and then the slowest message, up to Γ."""

    def __call__(self, mail: Tree, outbox: Outbox, timing: Timing) -> tuple[Delivery, Tree]:
        return within_deadline(outbox, timing), mail

    def duration_s(self, deliveries: list[Delivery], timing: Timing) -> Tensor | float:
        return timing.compute_s + sum(each.airtime_s.amax((1, 2))[:, None] for each in deliveries)


def within_deadline(outbox: Outbox, timing: Timing) -> Delivery:
    """The messages that take no longer than Γ."""
    transfer, sender = outbox.transfer, outbox.peers.device
    on_time = transfer.sent & (transfer.delay_s <= timing.max_delay_s * (1 + ROUNDING))
    inbox = Inbox(outbox.pool, sender, sender, torch.zeros_like(sender), outbox.incoming(on_time))
    return Delivery(inbox, transfer.delay_s.clamp(max=timing.max_delay_s))
