"""The ways in which an agent can ask for links and set its controls."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, Self, get_args

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, field_validator, model_validator
from torch import Tensor
from torch.nn.functional import pad

from cflenv.action.controls import Control, Controls, Decision
from cflenv.common.bounds import Positive
from cflenv.common.names import unknown
from cflenv.common.settings import Part
from cflenv.network.clock import Clock
from cflenv.network.links import Links
from cflenv.network.population import Network
from cflenv.network.quantization import FLOAT_BITS, Bits

Levels = Mapping[str, Tensor | float]
"""Of each control, from 0 to 1: one for all agents, or one for each."""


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
    """The fewest ``bits`` per value."""
    max_bits: Bits = FLOAT_BITS
    """The most."""
    max_noise: Positive = 0.02
    """The largest deviation of the ``noise`` on each value of a message."""

    @field_validator("controls")
    @classmethod
    def _in_order(cls, controls: tuple[Control, ...]) -> tuple[Control, ...]:
        return tuple(name for name in get_args(Control) if name in controls)

    @model_validator(mode="after")
    def _bits_in_order(self) -> Self:
        if self.min_bits > self.max_bits:
            raise ValueError(f"min_bits ({self.min_bits}) exceeds max_bits ({self.max_bits})")
        return self

    @abstractmethod
    def space(self, k: int) -> spaces.Space[Any]: ...

    @abstractmethod
    def decode(self, actions: Tensor, k: int) -> Decision:
        """From checked float32 actions ``[networks, agents, *space.shape]``."""

    def from_scores(self, scores: Tensor, mutual: Tensor) -> Decision:
        """What a policy that gives link scores does here. Both tensors are ``[..., k]``."""
        return Decision(scores)

    def encode(self, scores: Tensor, levels: Levels) -> Tensor:
        """The inverse of :meth:`decode`, for the scores of :meth:`from_scores`.

        Each agent sets each control to the nearest that it can to its one of ``levels``.
        """
        raise ValueError(f'action.kind = "{self.kind}" cannot turn link scores into its actions')

    def usual_levels(self, bits_per_value: int) -> dict[str, float]:
        """For each control that has one, the level at which it does as the scenario's settings.

        ``power`` never has: the least power that meets the deadline differs from link to link.
        """
        usual = {"weights": 1.0, "noise": 0.0}
        offered = self.offered_levels()
        if len(fitting := offered[self.bits(offered) == bits_per_value]):
            usual["bits"] = float(fitting[len(fitting) // 2])
        return {name: usual[name] for name in self.controls if name in usual}

    def offered_levels(self) -> Tensor:
        """Of a continuous range, enough to reach every number of bits."""
        return torch.linspace(0, 1, 1001)

    def power_share(self, level: Tensor) -> Tensor:
        """Of p_max."""
        return 10 ** ((level - 1) * self.power_range_db / 10)

    def bits(self, level: Tensor) -> Tensor:
        return (self.min_bits * (self.max_bits / self.min_bits) ** level).round().long()

    def check_levels(self, levels: Mapping[str, float]) -> None:
        for name, level in levels.items():
            if not self.controls:
                raise ValueError(f"a level is given for {name!r}, but action.controls is empty")
            if name not in self.controls:
                raise ValueError(unknown("control", name, self.controls))
            if not isinstance(level, int | float) or not 0 <= level <= 1:
                raise ValueError(f"the level of {name} must be from 0 to 1, got {level!r}")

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
                    value = self.power_share(level[..., 0])
                case "bits":
                    value = self.bits(level[..., 0])
                case "noise":
                    value = self.max_noise * level[..., 0]
            chosen[name] = value
        return Controls(**chosen)

    def _control_entries(self, levels: Levels, links: Tensor) -> Tensor:
        """The ``levels`` as the entries that follow ``links``, each from 0 to 1."""
        widths = zip(self.controls, self._widths(links.shape[-1]), strict=True)
        blank = torch.zeros_like(links[..., 0], dtype=torch.float32)
        entries = [blank + levels[name] for name, width in widths for _ in range(width)]
        return torch.stack([blank, *entries], -1)[..., 1:]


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

    def encode(self, scores: Tensor, levels: Levels) -> Tensor:
        return torch.cat([scores, 2 * self._control_entries(levels, scores) - 1], -1)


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

    @abstractmethod
    def _entries(self, asks: Tensor) -> Tensor:
        """The inverse of :meth:`_asks`."""

    def space(self, k: int) -> spaces.Space[Any]:
        if not self.controls:
            return self._link_space(k)
        return spaces.MultiDiscrete(self._link_options(k) + self._control_options(k))

    def decode(self, actions: Tensor, k: int) -> Decision:
        width = len(self._link_options(k))
        links, levels = actions.reshape(*actions.shape[:2], -1).tensor_split([width], -1)
        controls = self._controls(levels / (self.num_levels - 1), width, k)
        return Decision(_signs(self._asks(links, k)), controls)

    def encode(self, scores: Tensor, levels: Levels) -> Tensor:
        links = self._entries(scores > 0)
        options = (self._control_entries(levels, links) * (self.num_levels - 1)).round().long()
        shape = self.space(scores.shape[-1]).shape or ()
        return torch.cat([links, options], -1).reshape(*scores.shape[:-1], *shape)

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

    def offered_levels(self) -> Tensor:
        return torch.arange(self.num_levels) / (self.num_levels - 1)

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

    def _entries(self, asks: Tensor) -> Tensor:
        return asks.long()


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

    def _entries(self, asks: Tensor) -> Tensor:
        return pad(asks.long(), (1, 0)).argmax(-1, keepdim=True)


def _signs(asks: Tensor) -> Tensor:
    return 2 * asks.float() - 1
