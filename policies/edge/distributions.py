"""From a few numbers for each slot to a distribution over a device's actions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import BernoulliDistribution, CategoricalDistribution
from torch import Tensor
from torch.distributions import Bernoulli
from torch.nn.functional import pad

from cflenv.action import Action
from cflenv.policies.edge.network import UNLIKELY


class Partner(CategoricalDistribution):
    """One slot or none, and then the levels of the controls that suit that slot's link."""

    def __init__(self, outputs: Tensor, mutual: Tensor, num_levels: Sequence[int]) -> None:
        super().__init__(1 + mutual.shape[-1])
        logits, *levels = outputs.split_with_sizes([1, *num_levels], -1)
        self.partner = pad(torch.where(mutual, logits[..., 0], UNLIKELY), (1, 0)).log_softmax(-1)
        # A device that asks nobody sends nothing, so its levels are certain and count for nothing.
        self.levels = [pad(each.log_softmax(-1), (0, 0, 1, 0)) for each in levels]

    def sample(self) -> Tensor:
        return self._likeliest(lambda logs: logs - torch.empty_like(logs).exponential_().log())

    def mode(self) -> Tensor:
        return self._likeliest(lambda logs: logs)

    def log_prob(self, actions: Tensor) -> Tensor:
        partner, *levels = actions.long().reshape(actions.shape[0], -1).split(1, -1)
        total = self.partner.gather(-1, partner)
        for logs, level in zip(self._given(partner), levels, strict=True):
            total = total + logs.gather(-1, level)
        return total[:, 0]

    def entropy(self) -> Tensor:
        chance = self.partner.exp()
        of_levels = sum(-(logs.exp() * logs).sum(-1) for logs in self.levels)
        return (chance.detach() * of_levels - chance * self.partner).sum(-1)

    def _given(self, partner: Tensor) -> list[Tensor]:
        return [
            logs.gather(1, partner[..., None].expand(-1, -1, logs.shape[-1]))[:, 0]
            for logs in self.levels
        ]

    def _likeliest(self, perturbed: Callable[[Tensor], Tensor]) -> Tensor:
        partner = perturbed(self.partner).argmax(-1, keepdim=True)
        levels = [perturbed(logs).argmax(-1, keepdim=True) for logs in self._given(partner)]
        return torch.cat([partner, *levels], -1) if levels else partner[:, 0]


class Partners(BernoulliDistribution):
    """A yes or no for each neighbor that could answer."""

    def __init__(self, logits: Tensor, mutual: Tensor) -> None:
        super().__init__(logits.shape[-1])
        self.logits, self.mutual = torch.where(mutual, logits, UNLIKELY), mutual
        self.distribution = Bernoulli(logits=self.logits, validate_args=False)

    def mode(self) -> Tensor:
        return (self.logits > 0).float()

    def log_prob(self, actions: Tensor) -> Tensor:
        return (self.distribution.log_prob(actions.float()) * self.mutual).sum(-1)


def control_levels(space: spaces.Space[Any], k: int) -> list[int]:
    """How many levels each control has. Raises ``ValueError`` for a space that has no head here."""
    if isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim == 1 and space.nvec[0] == 1 + k:
        return space.nvec[1:].tolist()
    is_per_slot = isinstance(space, spaces.Box | spaces.MultiBinary) and space.shape == (k,)
    if is_per_slot or space == spaces.Discrete(1 + k):
        return []
    raise ValueError(
        "an edge policy acts for one device, so train it on cflenv.sb3_env; and it sets "
        f'action.controls only under action.kind = "choice". Got {space}'
    )


def action_space_for(kind: str, num_levels: Sequence[int], k: int) -> spaces.Space[Any]:
    """The space that these heads act in among k neighbors."""
    if num_levels:
        return spaces.MultiDiscrete([1 + k, *num_levels])
    return Action.kinds[kind]().space(k)


def action_kind(space: spaces.Space[Any]) -> str:
    if isinstance(space, spaces.Box):
        return "scores"
    return "binary" if isinstance(space, spaces.MultiBinary) else "choice"
