"""The ways in which an agent can ask for links and set its controls."""

from abc import abstractmethod
from typing import Annotated, Any, get_args

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, field_validator
from torch import Tensor
from torch.nn.functional import pad

from cflenv.action.controls import Control, Controls, Decision
from cflenv.common.bounds import Positive
from cflenv.common.settings import Part
from cflenv.network.clock import Clock
from cflenv.network.links import Links
from cflenv.network.population import Network
from cflenv.network.quantization import FLOAT_BITS, Bits


class Action(Part):
    """Owns one agent's action space, and decodes its actions.

    An action has its entries for the links first, and then those of each control.
    """

    controls: tuple[Control, ...] = ()
    """What a device chooses besides its links: ``"weights"``, ``"power"``, ``"bits"``,
    ``"noise"``. Their entries come in that order."""
    power_range_db: Annotated[float, Field(gt=0, le=100)] = 30.0
    """How far below p_max the lowest ``power`` is."""
    min_bits: Bits = 2
    """The fewest ``bits`` per value. The most are 32."""
    max_noise: Positive = 0.02
    """The largest deviation of the ``noise`` on each value of a message."""

    @field_validator("controls")
    @classmethod
    def _in_order(cls, controls: tuple[Control, ...]) -> tuple[Control, ...]:
        return tuple(name for name in get_args(Control) if name in controls)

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

    def usual_num_links(self, network: Network) -> int:
        """The observed ``power`` is that of one link among so many."""
        return network.num_top_half

    def check(self, links: Links, clock: Clock) -> None:
        """Raise ``ValueError`` if the actions cannot work with these parts."""
        if "power" in self.controls and not (links.two_way and clock.keeps_pace):
            key, kind = ("clock", clock.kind) if links.two_way else ("links", links.kind)
            raise ValueError(
                'action.controls: "power" needs both messages of a link to go at once, or a '
                f'device could hear without being heard; {key}.kind = "{kind}" does not ensure it'
            )

    def _widths(self, num_partners: int) -> list[int]:
        """How many entries each control has, if a device can ask that many neighbors."""
        return [num_partners if name == "weights" else 1 for name in self.controls]

    def _controls(self, levels: Tensor, num_partners: int, k: int) -> Controls:
        """From the controls' entries, each scaled to lie between 0 and 1."""
        chosen = {}
        parts = levels.split_with_sizes(self._widths(num_partners), -1)
        for name, level in zip(self.controls, parts, strict=True):
            match name:
                case "weights":
                    value = level.expand(-1, -1, k)
                case "power":
                    value = 10 ** ((level[..., 0] - 1) * self.power_range_db / 10)
                case "bits":
                    value = self.min_bits * (FLOAT_BITS / self.min_bits) ** level[..., 0]
                    value = value.round().long()
                case "noise":
                    value = self.max_noise * level[..., 0]
            chosen[name] = value
        return Controls(**chosen)


def action_space(num_entries: int) -> spaces.Box:
    return spaces.Box(-1, 1, (num_entries,), np.float32)


class Scores(Action):
    """A score in [−1, 1] for each neighbor. Controls run from −1 to 1 too."""

    def space(self, k: int) -> spaces.Space[Any]:
        return action_space(k + sum(self._widths(k)))

    def decode(self, actions: Tensor, k: int) -> Decision:
        if not self.controls:
            return Decision(actions)
        levels = (actions[..., k:].clamp(-1, 1) + 1) / 2
        return Decision(actions[..., :k], self._controls(levels, k, k))


class Requests(Action):
    """Says yes or no to each neighbor, which the links see as a score of 1 or −1."""

    num_levels: Annotated[int, Field(ge=2, le=1000)] = 5
    """The options of each control, from its least to its most."""

    @abstractmethod
    def _link_options(self, k: int) -> list[int]:
        """How many options each of the entries for the links has."""

    @abstractmethod
    def _link_space(self, k: int) -> spaces.Space[Any]:
        """The space without controls."""

    @abstractmethod
    def _link_masks(self, mutual: Tensor) -> Tensor: ...

    @abstractmethod
    def _asks(self, entries: Tensor, k: int) -> Tensor: ...

    def space(self, k: int) -> spaces.Space[Any]:
        if not self.controls:
            return self._link_space(k)
        return spaces.MultiDiscrete(self._link_options(k) + self._control_options(k))

    def decode(self, actions: Tensor, k: int) -> Decision:
        width = len(self._link_options(k))
        links, levels = actions.reshape(*actions.shape[:2], -1).tensor_split([width], -1)
        controls = self._controls(levels / (self.num_levels - 1), width, k)
        return Decision(_signs(self._asks(links, k)), controls)

    def masks(self, mutual: Tensor) -> Tensor:
        num_free = sum(self._control_options(mutual.shape[-1]))
        return pad(self._link_masks(mutual), (0, num_free), value=True)

    def check(self, links: Links, clock: Clock) -> None:
        super().check(links, clock)
        if links.needs_ranking:
            raise ValueError(
                f'links.kind = "{links.kind}" needs the neighbors ranked, and action.kind = '
                f'"{self.kind}" only says yes or no; use "threshold" links or "scores" actions'
            )

    def _control_options(self, k: int) -> list[int]:
        return [self.num_levels] * sum(self._widths(len(self._link_options(k))))


class Binary(Requests):
    """A bit for each neighbor: 1 asks for a link."""

    def from_scores(self, scores: Tensor, mutual: Tensor) -> Decision:
        return Decision(_signs(scores > 0))

    def _link_options(self, k: int) -> list[int]:
        return [2] * k

    def _link_space(self, k: int) -> spaces.Space[Any]:
        return spaces.MultiBinary(k)

    def _link_masks(self, mutual: Tensor) -> Tensor:
        return pad(mutual[..., None], (1, 0), value=True).flatten(-2)

    def _asks(self, entries: Tensor, k: int) -> Tensor:
        return entries > 0


class Choice(Requests):
    """One partner or none: j asks the observation's node j, and 0 nobody."""

    def from_scores(self, scores: Tensor, mutual: Tensor) -> Decision:
        # Asking nobody scores 0, and wins a tie.
        best = pad(torch.where(mutual, scores, 0), (1, 0)).argmax(-1, keepdim=True)
        return Decision(_signs(self._asks(best, scores.shape[-1])))

    def usual_num_links(self, network: Network) -> int:
        return 1

    def _link_options(self, k: int) -> list[int]:
        return [1 + k]

    def _link_space(self, k: int) -> spaces.Space[Any]:
        return spaces.Discrete(1 + k)

    def _link_masks(self, mutual: Tensor) -> Tensor:
        return pad(mutual, (1, 0), value=True)

    def _asks(self, entries: Tensor, k: int) -> Tensor:
        return entries == torch.arange(1, 1 + k, device=entries.device)


def _signs(asks: Tensor) -> Tensor:
    return 2 * asks.float() - 1
