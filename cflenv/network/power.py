"""Which of the links that formed get power, and what they cost."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from cflenv.common.bounds import (
    NonNegative,
    Positive,
)
from cflenv.common.settings import Part
from cflenv.network.links import Phase


@dataclass(frozen=True)
class Transfer:
    """A phase's transmissions, seen from the sender, ``[networks, devices, slots]``."""

    sent: Tensor
    dropped: Tensor  # the link formed and was refused power; marked at both of its ends
    power_w: Tensor  # 0 where nothing was sent
    delay_s: Tensor  # 0 where nothing was sent
    lost: Tensor | None = None  # sent, and spoiled by a packet error

    @property
    def on_air(self) -> Tensor:
        """The devices that transmit, whether or not anything comes of it."""
        return (self.power_w > 0).any(-1)


class Power(Part):
    """Decides which links a device pays for. By default each gets the least power that meets Γ."""

    battery_j: Positive | None = None
    """Each agent's energy for an episode. Unset: it never runs out."""
    compute_w: NonNegative = 0.0
    """The power that local training draws."""

    adapts: ClassVar[bool] = True
    """Whether a link's power follows its need."""

    @abstractmethod
    def admits(self, needed_w: Tensor, max_power_w: float) -> Tensor:
        """The slots that a device is willing to power. ``needed_w`` is 0 where it sends nothing."""

    def spent_w(self, needed_w: Tensor, even_share_w: Tensor) -> Tensor:
        """The power of an admitted link, given its even share of p_max."""
        return needed_w

    def __call__(
        self, phase: Phase, needed_w: Tensor, max_power_w: float, unlimited: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The slots that are sent, and those whose link is dropped."""
        peers, sends = phase.peers, phase.sends
        # A link stands or falls as a whole: otherwise a device could hear more than it pays for.
        powered = peers.both(self.admits(needed_w, max_power_w) | unlimited[:, None])
        return sends & powered, peers.mutual & (sends | peers.opposite(sends)) & ~powered


class Capped(Power):
    """Never exceeds p_max: a device admits its links cheapest first, and the rest are dropped."""

    def admits(self, needed_w: Tensor, max_power_w: float) -> Tensor:
        cheapest_w, order = needed_w.sort(dim=-1, stable=True)
        affordable = cheapest_w.cumsum(-1) <= max_power_w
        return torch.empty_like(affordable).scatter_(-1, order, affordable)


class Penalized(Power):
    """Yang's: everything is sent, and the reward penalizes power past p_max."""

    def admits(self, needed_w: Tensor, max_power_w: float) -> Tensor:
        return torch.ones_like(needed_w, dtype=torch.bool)


class Fixed(Penalized):
    """No power control: p_max is split evenly over the links, and a weak link misses Γ."""

    adapts: ClassVar[bool] = False

    def spent_w(self, needed_w: Tensor, even_share_w: Tensor) -> Tensor:
        return even_share_w
