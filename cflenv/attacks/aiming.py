"""Messages that are made for each victim, and the search for how far they can go."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cflenv.attacks.attack import Attack, Knowledge, Probe
from cflenv.common.bounds import (
    Positive,
)
from cflenv.common.primitives import combine, joined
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

    def send(self, weights: Tensor) -> Inbox:
        """The inbox with ``weights [networks, learners, n]`` from each of a victim's attackers.

        They come with the victim's own precision, so that nothing else gives them away.
        """
        inbox, knowledge = self.inbox, self.knowledge
        messages = knowledge.codec.with_weights(knowledge.messages, weights)
        rows = torch.arange(messages.shape[1], device=messages.device) + inbox.pool.shape[1]
        row = torch.where(self.attacked, rows[:, None], inbox.row)
        return replace(inbox, pool=joined(inbox.pool, messages), row=row)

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

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        """What the attackers show when they have no victim: the mean honest model."""
        return knowledge.mean(knowledge.messages).expand(-1, knowledge.num_byzantine, -1)

    def tailor(self, knowledge: Knowledge, inbox: Inbox, attacked: Tensor, probe: Probe) -> Inbox:
        victims = Victims(knowledge, inbox, attacked, probe)
        origin, direction = self.aim(victims)

        def attempt(strength: Tensor) -> Inbox:
            return victims.send(origin.addcmul(direction, strength[..., None]))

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
