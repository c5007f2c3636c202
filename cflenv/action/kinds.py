"""The ways in which an agent can ask for links."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.settings import Part
from cflenv.network.links import Links


@dataclass(frozen=True)
class Decision:
    """What the agents' actions mean, ``[networks, agents, ...]``."""

    scores: Tensor  # [..., k], from which links form


class Action(Part):
    """Owns one agent's action space, and decodes its actions."""

    @abstractmethod
    def space(self, k: int) -> spaces.Space[Any]: ...

    @abstractmethod
    def decode(self, actions: Tensor, k: int) -> Decision:
        """From checked float32 actions ``[networks, agents, *space.shape]``."""

    def from_scores(self, scores: Tensor, mutual: Tensor) -> Decision:
        """What a policy that gives link scores does here. Both tensors are ``[..., k]``."""
        return Decision(scores)

    def masks(self, mutual: Tensor) -> Tensor:
        """Whether each option of each entry of an action can have an effect, side by side."""
        raise ValueError(f'action.kind = "{self.kind}" has no masks; "binary" and "choice" do')

    def check(self, links: Links) -> None:
        """Raise ``ValueError`` if the actions cannot work with these links."""


def action_space(k: int) -> spaces.Box:
    return spaces.Box(-1, 1, (k,), np.float32)


class Scores(Action):
    """A score in [−1, 1] for each neighbor."""

    def space(self, k: int) -> spaces.Space[Any]:
        return action_space(k)

    def decode(self, actions: Tensor, k: int) -> Decision:
        return Decision(actions)


class Requests(Action):
    """Says yes or no to each neighbor, which the links see as a score of 1 or −1."""

    def check(self, links: Links) -> None:
        if links.needs_ranking:
            raise ValueError(
                f'links.kind = "{links.kind}" needs the neighbors ranked, and action.kind = '
                f'"{self.kind}" only says yes or no; use "threshold" links or "scores" actions'
            )


class Binary(Requests):
    """A bit for each neighbor: 1 asks for a link."""

    def space(self, k: int) -> spaces.Space[Any]:
        return spaces.MultiBinary(k)

    def decode(self, actions: Tensor, k: int) -> Decision:
        return Decision(_signs(actions > 0))

    def from_scores(self, scores: Tensor, mutual: Tensor) -> Decision:
        return Decision(_signs(scores > 0))

    def masks(self, mutual: Tensor) -> Tensor:
        return pad(mutual[..., None], (1, 0), value=True).flatten(-2)


class Choice(Requests):
    """One partner or none: j asks the observation's node j, and 0 nobody."""

    def space(self, k: int) -> spaces.Space[Any]:
        return spaces.Discrete(1 + k)

    def decode(self, actions: Tensor, k: int) -> Decision:
        return Decision(_signs(actions[..., None] == torch.arange(1, 1 + k, device=actions.device)))

    def from_scores(self, scores: Tensor, mutual: Tensor) -> Decision:
        # Asking nobody scores 0, and wins a tie.
        best = pad(torch.where(mutual, scores, 0), (1, 0)).argmax(-1)
        return self.decode(best, scores.shape[-1])

    def masks(self, mutual: Tensor) -> Tensor:
        return pad(mutual, (1, 0), value=True)


def _signs(asks: Tensor) -> Tensor:
    return 2 * asks.float() - 1
