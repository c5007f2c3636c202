"""Plays a scenario's attack through the Byzantine devices."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from cflenv.attacks.attack import Knowledge, Probe
from cflenv.common.primitives import joined
from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree, choose, map_tree, take
from cflenv.common.types import Batch, Inbox, Update
from cflenv.simulation.devices import Devices
from cflenv.simulation.local_data import DrawnLocalData


@dataclass(frozen=True)
class Announcement:
    """What is settled before links form."""

    loss: Tensor  # [networks, devices], as reported
    hostile: Tensor  # [networks, byzantine, values], the attackers' messages


class Adversary:
    """Calls the attack's hooks, in the rounds when it is active."""

    def __init__(self, devices: Devices, byzantine: Tensor) -> None:
        self.devices = devices
        self.attack = devices.scenario.attack
        self.attack.check(devices.num_weights)
        self.byzantine = byzantine
        self.num_honest = devices.num_honest
        self.num_byzantine = len(byzantine) - devices.num_honest
        self.trains = devices.num_learners > devices.num_honest

    def poison(self, batch: Batch, random: Random) -> Batch:
        """The learners' batch, with the attackers' part as they want it."""
        if not self.trains:
            return batch
        poisoned = self.attack.poison(batch, self.devices.task.input_shape, random)
        if poisoned is batch:
            return batch
        return map_tree(partial(choose, self._attacking(random)), poisoned, batch)

    def announce(
        self, update: Update, device_data: Tree, present: Tensor, random: Random
    ) -> Announcement:
        """The attackers make their messages, and every device reports a loss."""
        if not self.num_byzantine:
            return Announcement(update.loss, update.message[:, :0])
        hostile = self.attack.broadcast(self._knowledge(update, device_data, present, random))
        shown = self._reported_loss(hostile, update, device_data, random)
        honest_loss, own_loss = update.loss.tensor_split([self.num_honest], 1)
        if self.trains:
            shown = choose(self.attack.active(random.round), shown, own_loss)
        return Announcement(torch.cat([honest_loss, shown], 1), hostile)

    def outgoing(self, models: Tensor, announcement: Announcement, random: Random) -> Tensor:
        """Each device's message, ``[networks, devices, values]``."""
        honest, own = models.tensor_split([self.num_honest], 1)
        hostile = announcement.hostile
        if self.trains:
            hostile = choose(self.attack.active(random.round), hostile, own)
        return joined(honest, hostile)

    def tamper(
        self,
        inbox: Inbox,
        probe: Probe,
        update: Update,
        present: Tensor,
        random: Random,
        device_data: Tree,
    ) -> Inbox:
        """The learners' inbox, once the attackers have tailored their messages to each victim."""
        inbox = inbox.of_first(self.devices.num_learners)
        if not self.num_byzantine:
            return inbox
        attacking = self._attacking(random)
        attacked = take(attacking, inbox.sender)
        if self.trains:
            # Attackers know one another, and do not take in their own poison.
            inbox = inbox.only(~(attacked & attacking[..., None]))
        knowledge = self._knowledge(update, device_data, present, random)
        return self.attack.tailor(knowledge, inbox, attacked & inbox.valid, probe)

    def _reported_loss(
        self, hostile: Tensor, update: Update, device_data: Tree, random: Random
    ) -> Tensor:
        devices = self.devices
        size = devices.learner.samples_per_round
        if self.attack.reported_loss == "true":
            own = map_tree(lambda each: each[:, self.num_honest :], device_data)
            batch = devices.task.draw(own, random, "report", self.num_byzantine, size)
            return devices.objective.loss(devices.learner.weights(hostile), batch)
        # What honest devices would have reported, had they drawn other batches.
        count = min(self.num_byzantine, self.num_honest)
        batch = devices.task.draw(device_data, random, "report", count, size)
        replay = devices.replay(update.start[:, :count], batch, random.round[:, None, None])
        return replay.loss[:, torch.arange(self.num_byzantine, device=hostile.device) % count]

    def _knowledge(
        self, update: Update, device_data: Tree, present: Tensor, random: Random
    ) -> Knowledge:
        sizes = self.num_honest, self.num_byzantine
        data = DrawnLocalData(self.devices, device_data, random, "espionage")
        return Knowledge(
            update.message, update.start, present, *sizes, self.devices.learner, random, data
        )

    def _attacking(self, random: Random) -> Tensor:
        return self.byzantine & self.attack.active(random.round)[:, None]
