"""Messages that are made for each victim, and the search for how far they can go."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cflenv.attacks.attack import Attack, Knowledge, Probe
from cflenv.common.bounds import (
    Positive,
)
from cflenv.common.primitives import combine, joined
from cflenv.common.tensors import take
from cflenv.common.types import Inbox, Outcome

# A search starts at a quarter of the given strength, and with more trials nears 64 times it.
_LOWEST, _SPAN = 0.25, 256.0


@dataclass(frozen=True)
class Victims:
    """One round of an attack on the learners' inboxes."""

    knowledge: Knowledge
    inbox: Inbox
    attacked: Tensor  # [networks, learners, slots]
    probe: Probe

    @property
    def honest_inbox(self) -> Inbox:
        return self.inbox.only(self.inbox.sender < self.knowledge.num_honest)

    @cached_property
    def ends(self) -> tuple[Tensor, Tensor]:
        """The victim and attacker on each attacked link, then padding, ``[networks, links]``."""
        attacked, num_slots = self.attacked.flatten(1), self.attacked.shape[-1]
        # A GPU cannot size a tensor by values without a wait, so it allows for every possible link.
        most = self.knowledge.num_byzantine * num_slots
        count = max(int(attacked.sum(1).max()), 1) if attacked.is_cpu else most
        slot = (~attacked).argsort(stable=True)[:, :count]
        attacker = self.inbox.sender.flatten(1).gather(1, slot)
        return slot // num_slots, attacker.clamp(min=self.knowledge.num_honest)

    def per_link(self, values: Tensor) -> Tensor:
        """From ``[networks, learners, n]``, or ``[networks, 1, n]`` for all, to each link's."""
        return values if values.shape[1] == 1 else take(values, self.ends[0])

    def send(self, weights: Tensor) -> Inbox:
        """The inbox with ``weights [networks, learners, n]`` from each of a victim's attackers."""
        return self.send_per_link(self.per_link(weights))

    def send_per_link(self, weights: Tensor) -> Inbox:
        """Each message has the precisions that its sender would have if it were honest."""
        inbox, benign = self.inbox, self._benign
        messages = self.knowledge.codec.with_weights(
            benign, weights.expand(-1, benign.shape[1], -1)
        )
        link = self.attacked.flatten(1).cumsum(1).view_as(self.attacked) - 1
        row = torch.where(self.attacked, link + inbox.pool.shape[1], inbox.row)
        return replace(inbox, pool=joined(inbox.pool, messages), row=row)

    @cached_property
    def _benign(self) -> Tensor:
        return take(self.knowledge.messages, self.ends[1])

    def acceptance(self, outcome: Outcome) -> Tensor:
        """Each victim's best verdict on an attacker."""
        return torch.where(self.attacked, outcome.verdict, 0).amax(-1)


def search(merit: Callable[[Tensor], Tensor], strength: Tensor, num_trials: int) -> Tensor:
    """Per victim, the strength of highest ``merit``, by bisection on a logarithmic scale.

    It suits a merit that grows until the rule rejects the message.
    """
    best = strength * _LOWEST
    record = merit(best)
    for trial in range(1, num_trials):
        candidate = best * _SPAN ** (0.5**trial)
        value = merit(candidate)
        best, record = torch.where(value > record, candidate, best), torch.fmax(value, record)
    return best


class AimedAttack(Attack):
    """Sends each victim ``origin + strength · direction``."""

    strength: Positive = 1.0
    """How far the message goes, as a factor on the attack's direction."""
    search: bool = False
    """Whether to try strengths on each victim's rule, and send the one that does most harm."""
    num_trials: Annotated[int, Field(gt=0, le=100)] = 5
    """Runs of the rule that a search takes."""

    @abstractmethod
    def aim(self, victims: Victims) -> tuple[Tensor, Tensor]:
        """The origin and the direction, which broadcast to ``[networks, learners, weights]``."""

    def aim_per_link(self, victims: Victims) -> tuple[Tensor, Tensor]:
        origin, direction = self.aim(victims)
        return victims.per_link(origin), victims.per_link(direction)

    def tailor(self, knowledge: Knowledge, inbox: Inbox, attacked: Tensor, probe: Probe) -> Inbox:
        victims = Victims(knowledge, inbox, attacked, probe)
        origin, direction = self.aim_per_link(victims)

        def attempt(strength: Tensor) -> Inbox:
            return victims.send_per_link(
                origin.addcmul(direction, victims.per_link(strength[..., None]))
            )

        strength = origin.new_full(attacked.shape[:2], self.strength)
        if self.search:
            harm = self.harm(victims)
            strength = search(lambda s: harm(s, probe(attempt(s))), strength, self.num_trials)
        return attempt(strength)

    def harm(self, victims: Victims) -> Callable[[Tensor, Outcome], Tensor]:
        """Rates a strength and its outcome: by the distance from the honest neighborhood's mean."""
        honest, own = victims.honest_inbox, victims.knowledge.messages
        share = 1 / (honest.valid.sum(-1).to(own.dtype) + 1)
        mean = combine(own, share, honest, share[..., None])
        return lambda strength, outcome: (outcome.model - mean).norm(dim=-1)
