"""Attacks that the literature defines on the honest updates to one common model.

Here every device has a model of its own, so the forged update is added to one of them: by
``attack.anchor``, to the one that the victim or the attacker started the round from. The mean of
all models would be a gift to a device on a sparse graph.
"""

from abc import abstractmethod
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cflenv.attacks.aiming import AimedAttack, Victims
from cflenv.attacks.attack import Knowledge
from cflenv.common.bounds import (
    Positive,
)
from cflenv.common.tensors import take
from cflenv.common.types import Outcome


class UpdateAttack(AimedAttack):
    """Forges an update from the honest ones."""

    @abstractmethod
    def forge(self, updates: Tensor, knowledge: Knowledge) -> tuple[Tensor | float, Tensor]:
        """The update is the first plus ``strength`` times the second, ``[networks, 1, n]`` each."""

    def aim(self, victims: Victims) -> tuple[Tensor, Tensor]:
        knowledge = victims.knowledge
        updates = (knowledge.weights - knowledge.start_weights)[:, : knowledge.num_honest]
        offset, direction = self.forge(updates, knowledge)
        return knowledge.start_weights + offset, direction

    def aim_per_link(self, victims: Victims) -> tuple[Tensor, Tensor]:
        origin, direction = super().aim_per_link(victims)
        if victims.knowledge.anchor == "own":
            victim, attacker = (take(victims.knowledge.start_weights, end) for end in victims.ends)
            origin = origin - victim + attacker
        return origin, direction


class Ipm(UpdateAttack):
    """Inner product manipulation: ``−ε · μ``, against the mean update μ."""

    strength: Positive = 2.0
    """ε."""

    def forge(self, updates: Tensor, knowledge: Knowledge) -> tuple[float, Tensor]:
        return 0.0, -knowledge.mean(updates)


class SignFlip(Ipm):
    """The mean honest update with its sign reversed, ``−μ``."""

    strength: Positive = 1.0
    """A factor on it."""


class Alie(UpdateAttack):
    """A little is enough: ``μ − z · σ``, with each coordinate's mean and standard deviation."""

    strength: Positive = 1.5
    """z. The paper's quantile formula gives 0.32 for 4 attackers of 12."""

    def forge(self, updates: Tensor, knowledge: Knowledge) -> tuple[Tensor, Tensor]:
        return knowledge.mean(updates), -knowledge.deviation(updates)


class MinMax(UpdateAttack):
    """``μ − γ · p``, as far as it can be with no honest update farther than two honest ones are."""

    direction: Literal["mean", "sign", "deviation"] = "mean"
    """p: that of μ, of its signs, or of σ."""

    def forge(self, updates: Tensor, knowledge: Knowledge) -> tuple[Tensor, Tensor]:
        mean = knowledge.mean(updates)
        if self.direction == "deviation":
            direction = knowledge.deviation(updates)
        else:
            direction = mean.sign() if self.direction == "sign" else mean
        unit = -normalize(direction, dim=-1)
        offsets = torch.where(knowledge.counted[..., None], updates - mean, 0)
        reach = self.reach(offsets, (offsets * unit).sum(-1), knowledge.counted)
        return mean, unit * reach[:, None, None]

    def reach(self, offsets: Tensor, along: Tensor, counted: Tensor) -> Tensor:
        """γ, from the updates' ``offsets`` from μ, and their components ``along`` the attack."""
        # The largest root of ‖γ·unit − offset‖² = diameter², for each update.
        diameter = torch.cdist(offsets, offsets).amax((1, 2))[:, None]
        slack = diameter.square() - offsets.square().sum(-1) + along.square()
        return torch.where(counted, along + slack.clamp(min=0).sqrt(), torch.inf).amin(1)


class MinSum(MinMax):
    """``μ − γ · p``, with no larger a sum of squared distances than the worst honest update has."""

    def reach(self, offsets: Tensor, along: Tensor, counted: Tensor) -> Tensor:
        # That sum depends only on the distance from μ.
        return offsets.norm(dim=-1).amax(1)


class FangKrum(UpdateAttack):
    """Fang's attack on Krum: ``−λ · sign(μ)``, with the largest λ that the victim accepts."""

    strength: Positive = 0.25
    """λ, in units of the updates' root mean square."""
    search: bool = True

    def forge(self, updates: Tensor, knowledge: Knowledge) -> tuple[float, Tensor]:
        unit = knowledge.mean(updates.square()).mean(-1, keepdim=True).sqrt()
        return 0.0, -unit * knowledge.mean(updates).sign()

    def harm(self, victims: Victims) -> Callable[[Tensor, Outcome], Tensor]:
        return lambda strength, outcome: strength * victims.acceptance(outcome)
