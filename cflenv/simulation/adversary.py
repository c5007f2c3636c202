"""Plays a scenario's attack through the Byzantine devices.

Unless the attack is blatant, each of them also trains and aggregates as an honest device would.
What it reports and sends is made from that benign model, so only the attack itself can expose it.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.aggregation.rule import average
from cflenv.attacks.attack import Knowledge, Probe
from cflenv.attacks.moves import Moves
from cflenv.common.losses import capped
from cflenv.common.primitives import joined
from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree, choose, map_tree, take
from cflenv.common.types import Exchange, Inbox, Update
from cflenv.network.quantization import is_exact, quantize
from cflenv.privacy import Setup
from cflenv.privacy.noise import noised
from cflenv.simulation.devices import Devices, only_of
from cflenv.simulation.local_data import DrawnLocalData


@dataclass(frozen=True)
class Announcement:
    """What is settled before links form."""

    loss: Tensor  # [networks, devices], as reported
    hostile: Tensor  # [networks, byzantine, values], the attackers' messages
    poisoned: Update | None = None  # the attackers' training on poisoned data, if there is any
    moves: Moves | None = None  # if attackers are agents


class Adversary:
    """Calls the attack's hooks, in the rounds when it is active."""

    def __init__(self, devices: Devices, protocol: Setup, byzantine: Tensor) -> None:
        self.devices, self.protocol, self.byzantine = devices, protocol, byzantine
        self.scenario, self.attack = devices.scenario, devices.scenario.attack
        self.attack.check(devices.num_weights)
        self.num_honest = devices.num_honest
        self.num_byzantine = len(byzantine) - devices.num_honest
        self.trains = devices.num_learners > devices.num_honest

    def announce(
        self,
        update: Update,
        last_poisoned: Update | None,
        device_data: Tree,
        present: Tensor,
        random: Random,
        num_attackers: Tensor | None,
        last_moves: Moves | None,
    ) -> Announcement:
        """The attackers make their messages, and every device reports a loss.

        Given ``num_attackers``, ``[networks]``, only so many of their rows are in use.
        """
        if not self.num_byzantine:
            return Announcement(update.loss, update.message[:, :0])
        poisoned = self._train_on_poison(update, last_poisoned, present, random)
        hostile = self.attack.broadcast(
            self._knowledge(update, poisoned, device_data, present, random)
        )
        loss = self._reported_loss(hostile, update, device_data, random, num_attackers)
        if last_moves is not None:
            factor = torch.where(self.attack.active(random.round)[:, None], last_moves.lie(), 1)
            loss = loss * pad(factor, (self.num_honest, 0), value=1)
        if update.noise is not None:
            # Without the clipping, which an attacker has no reason to obey.
            hostile = noised(self.protocol, hostile, update.noise[:, self.num_honest :])
        return Announcement(loss, hostile, poisoned)

    def with_noise(self, announcement: Announcement, noise: Tensor) -> Announcement:
        """The ``noise`` that compromised agents chose goes on their hostile messages too."""
        if self.devices.num_agents == self.num_honest:
            return announcement
        hostile = noised(self.protocol, announcement.hostile, noise[:, self.num_honest :])
        return replace(announcement, hostile=hostile)

    def asks(self, announcement: Announcement, random: Random) -> Tensor | None:
        """Whom the attackers ask, ``[networks, byzantine, k]``, if their moves decide that."""
        if announcement.moves is None or self.attack.links == "policy":
            return None
        return announcement.moves.asks() | ~self.attack.active(random.round)[:, None, None]

    def believed_loss(self, update: Update, announcement: Announcement) -> Tensor:
        """What each learner takes its own report to be. A hostile message's loss would tell it."""
        is_believable = self.attack.reported_loss == "forged" and not self.attack.has_moves
        return announcement.loss if is_believable else update.loss

    def outgoing(
        self, models: Tensor, announcement: Announcement, bits: Tensor | int, random: Random
    ) -> Tensor:
        """Each device's message as it goes on the air, ``[networks, devices, values]``."""
        honest, benign = models.tensor_split([self.num_honest], 1)
        hostile = announcement.hostile
        if self.trains:
            hostile = choose(self.attack.active(random.round), hostile, benign)
        return quantize(joined(honest, hostile), bits, random)

    def tamper(
        self,
        inbox: Inbox,
        probe: Probe,
        update: Update,
        announcement: Announcement,
        device_data: Tree,
        present: Tensor,
        bits: Tensor | int,
        random: Random,
    ) -> Inbox:
        """The learners' inbox, once the attackers have tailored their messages to each victim."""
        inbox = inbox.of(slice(self.devices.num_learners))
        if not self.num_byzantine:
            return inbox
        if not self.trains:
            # Any noise is the honest devices' own.
            update = replace(update, noise=None)
        attacking = self.byzantine & self.attack.active(random.round)[:, None]
        attacked = take(attacking, inbox.sender)
        if self.trains and self.attack.refuses_accomplices:
            inbox = inbox.only(~(attacked & attacking[..., None]))

        def sent(tailored: Inbox) -> Inbox:
            return self._sent(tailored, inbox.pool.shape[1], update.noise, bits, random)

        knowledge = self._knowledge(update, announcement.poisoned, device_data, present, random)
        knowledge = replace(knowledge, moves=announcement.moves)
        return sent(
            self.attack.tailor(
                knowledge, inbox, attacked & inbox.valid, lambda tried: probe(sent(tried))
            )
        )

    def poisoned_models(
        self, announcement: Announcement, exchanges: list[Exchange]
    ) -> Update | None:
        """The attackers average these with all honest messages, to stay near their victims."""
        if announcement.poisoned is None:
            return None
        models = announcement.poisoned.message
        for exchange in exchanges:
            inbox = exchange.inbox.of(slice(self.num_honest, None))
            models = average(models, inbox.only(inbox.sender < self.num_honest)).model
        return replace(announcement.poisoned, message=models)

    def _train_on_poison(
        self, update: Update, last: Update | None, present: Tensor, random: Random
    ) -> Update | None:
        if not self.attack.poisons:
            return None
        batch = self.attack.poison(update.batch, self.devices.task.input_shape, random)
        batch, start, present = map_tree(self._of_attackers, (batch, update.start, present))
        if last is not None:
            # Each burst of the attack begins from the benign model.
            start = choose(self.attack.active(random.round - 1), last.message, start)
        moments = last and last.moments
        return only_of(
            present, self.devices.train(start, batch, random, "poisoned ", moments), moments
        )

    def _reported_loss(
        self,
        hostile: Tensor,
        update: Update,
        device_data: Tree,
        random: Random,
        num_attackers: Tensor | None,
    ) -> Tensor:
        devices, size = self.devices, self.devices.learner.samples_per_round
        if self.attack.reported_loss == "true":
            own_data = map_tree(self._of_attackers, device_data)
            batch = devices.task.draw(own_data, random, "report", self.num_byzantine, size)
            shown = devices.objective.loss(devices.learner.weights(hostile), batch)
        elif self.scenario.privacy.noise_multiplier:
            # Under noise, a loss on honest devices' data would be a release that ε does not count.
            return update.loss
        elif self.attack.links == "policy":
            # Attackers meet fewer attackers than honest devices do, which shows in their losses.
            honest, benign = capped(update.loss).tensor_split([self.num_honest], 1)
            shown = _levelled(benign, honest.mean(1, keepdim=True), num_attackers)
        else:
            # With other links than honest devices have, a benign model's loss would stand out. So
            # this is what honest devices would have reported, had they drawn other batches.
            count = min(self.num_byzantine, self.num_honest)
            batch = devices.task.draw(device_data, random, "report", count, size)
            moments = map_tree(lambda each: each[:, :count], update.moments)
            losses = devices.train(update.start[:, :count], batch, random, "forged ", moments).loss
            shown = losses[:, torch.arange(self.num_byzantine, device=losses.device) % count]
        loss = torch.cat([update.loss[:, : self.num_honest], shown], 1)
        if not self.trains:
            return loss
        attacking = self.byzantine & self.attack.active(random.round)[:, None]
        return torch.where(attacking, self.scenario.privacy.protect_loss(loss, random), update.loss)

    def _sent(
        self,
        inbox: Inbox,
        num_untailored: int,
        noise: Tensor | None,
        bits: Tensor | int,
        random: Random,
    ) -> Inbox:
        """The tailored messages get their senders' noise and rounding."""
        kept, tailored = inbox.pool.tensor_split([num_untailored], 1)
        if (noise is None and is_exact(bits)) or not tailored.shape[1]:
            return inbox
        sender = inbox.row.new_zeros(inbox.pool.shape[:2]).scatter_reduce_(
            1, inbox.row.flatten(1), inbox.sender.flatten(1), "amax"
        )[:, num_untailored:]
        if noise is not None:
            tailored = noised(self.protocol, tailored, take(noise, sender))
        return replace(inbox, pool=joined(kept, quantize(tailored, bits, random, sender)))

    def _knowledge(
        self,
        update: Update,
        poisoned: Update | None,
        device_data: Tree,
        present: Tensor,
        random: Random,
    ) -> Knowledge:
        messages = update.message
        if update.noise is not None:
            # The attackers' own noise is added when they send.
            messages = messages - update.noise * self.byzantine[:, None]
        return Knowledge(
            messages=messages,
            start=update.start,
            present=present,
            num_honest=self.num_honest,
            num_byzantine=self.num_byzantine,
            codec=self.devices.learner,
            random=random,
            local_data=DrawnLocalData(self.devices, device_data, random, "espionage"),
            anchor=self.attack.anchor,
            poisoned=poisoned,
        )

    def _of_attackers(self, values: Tensor) -> Tensor:
        return values[:, self.num_honest :]


def _levelled(losses: Tensor, target: Tensor, num_attackers: Tensor | None) -> Tensor:
    """The attackers' losses, scaled to a mean of ``target``."""
    if num_attackers is None:
        count, mean = torch.full_like(target, losses.shape[1]), losses.mean(1, keepdim=True)
    else:
        count = num_attackers[:, None]
        in_use = torch.arange(losses.shape[1], device=losses.device) < count
        mean = (losses * in_use).sum(1, keepdim=True) / count
    # A lone attacker would be left with the target itself, which varies too little.
    return torch.where(count > 1, losses * (target / mean.clamp(min=1e-12)), losses)
