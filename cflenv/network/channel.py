"""The power gain between two devices, and what they believe it to be."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from cflenv.common.bounds import (
    NonNegative,
    Positive,
)
from cflenv.common.quantile import to_normal
from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.tensors import choose, is_in_use, pair_key, take
from cflenv.network.graph import own_rows
from cflenv.network.propagation import Propagation, path_loss_db

_NUM_FADING_PATHS = 32
_NUM_SHADOW_WAVES = 16
# Powers and delays stay finite in float32 however far apart devices are.
_MIN_GAIN = 1e-30

DeviationDb = Annotated[float, Field(ge=0, le=50)]


@dataclass(frozen=True)
class Pairs:
    """The pairs of devices whose gain is wanted, ``[networks, devices, slots]``."""

    here_m: Tensor  # [networks, devices, 1, 2]
    there_m: Tensor  # [networks, devices, slots, 2]
    distance_m: Tensor
    other: Tensor  # the row of the device in each slot
    key: Tensor  # the same from both ends: the counter for a pair's random draws
    round_s: float
    lag_s: float = 0.0  # how long before this round the gain is wanted

    @classmethod
    def of(cls, other: Tensor, position_m: Tensor, round_s: float) -> Pairs:
        here_m, there_m = position_m[:, :, None], take(position_m, other)
        owner = own_rows(other)
        key = pair_key(owner.maximum(other), owner.minimum(other))
        return cls(here_m, there_m, (there_m - here_m).norm(dim=-1), other, key, round_s)

    def time_s(self, random: Random) -> Tensor:
        """Time since the episode began, ``[networks, 1, 1]``, in float64."""
        return random.round.double()[:, None, None] * self.round_s - self.lag_s

    def uniform(self, random: Random, stream: str, count: int) -> Tensor:
        """Draws ``[count, networks, devices, slots]`` that both ends of a pair share."""
        counters = (
            self.key[:, None] * count + torch.arange(count, device=self.key.device)[:, None, None]
        )
        return random.uniform_at(stream, counters).movedim(1, 0)


@dataclass(frozen=True)
class Gains:
    """Linear power gains, the same from both ends, ``[networks, devices, slots]``."""

    true: Tensor
    estimate: Tensor  # all that a device observes, and what it sets its power by


class Channel(Part):
    """Path loss, times shadowing, times a kind's own fading."""

    per_network = ("channel.path_loss_exponent", "channel.loss_at_1m_db", "channel.shadowing_db")

    propagation: Propagation | None = None
    """A law of path loss at ``carrier_hz``, in place of d⁻ⁿ."""
    carrier_hz: Annotated[float, Field(ge=1e8, le=1e11)] = 5.9e9
    """The carrier frequency, which only ``propagation`` reads."""
    path_loss_exponent: Annotated[float, Field(ge=0, le=10)] = 2.0
    """n in the path gain d⁻ⁿ, which is flat below 1 m."""
    loss_at_1m_db: Annotated[float, Field(ge=-100, le=200)] = 0.0
    """A further loss, the same at every distance."""
    shadowing_db: DeviationDb = 0.0
    """Standard deviation of log-normal shadowing."""
    shadowing_distance_m: Positive = 50.0
    """How far one end must move for the correlation of shadowing to fall to 1/e."""
    doppler_hz: NonNegative | None = None
    """Largest Doppler shift, speed · carrier / c. Unset: each round fades independently."""
    estimate_age_s: NonNegative = 0.0
    """How long before a transmission its fading was measured."""
    estimate_error_db: DeviationDb = 0.0
    """Standard deviation of the estimate's log-normal error."""

    @model_validator(mode="after")
    def _staleness_has_a_time_scale(self) -> Self:
        if self.estimate_age_s and self.doppler_hz is None:
            raise ValueError("estimate_age_s needs doppler_hz, which says how fast a channel ages")
        return self

    @abstractmethod
    def fading(self, pairs: Pairs, random: Random) -> Tensor:
        """The factor on each pair's mean gain. It must be the same from both ends."""

    def path_gain(self, distance_m: Tensor) -> Tensor:
        if self.propagation:
            gain = from_db(
                -path_loss_db(self.propagation, distance_m.clamp(min=1), self.carrier_hz)
            )
        else:
            gain = distance_m.clamp(min=1).pow_(-self.path_loss_exponent)
        if is_in_use(self.loss_at_1m_db):
            gain *= 10 ** (-self.loss_at_1m_db / 10)
        return gain

    def mean_gain(self, pairs: Pairs, random: Random) -> Tensor:
        """Path loss and shadowing."""
        gain = self.path_gain(pairs.distance_m)
        if is_in_use(self.shadowing_db):
            gain *= from_db(self.shadowing_db * _shadow(pairs, random, self.shadowing_distance_m))
        return gain

    @property
    def is_known(self) -> bool:
        """Whether estimates are exact."""
        return not (self.estimate_age_s or self.estimate_error_db)

    def __call__(self, pairs: Pairs, random: Random) -> Gains:
        mean = self.mean_gain(pairs, random)
        true = estimate = (mean * self.fading(pairs, random)).clamp_(min=_MIN_GAIN)
        if self.is_known:
            return Gains(true, estimate)
        if self.estimate_age_s:
            estimate = mean * self.fading(replace(pairs, lag_s=self.estimate_age_s), random)
        if self.estimate_error_db:
            error = to_normal(random.uniform_at("estimate", pairs.key))
            estimate = estimate * from_db(self.estimate_error_db * error)
        return Gains(true, estimate.clamp(min=_MIN_GAIN))


class PathLoss(Channel):
    """No fading."""

    def fading(self, pairs: Pairs, random: Random) -> Tensor:
        return torch.ones_like(pairs.distance_m)


class Rayleigh(Channel):
    """Scattered paths alone: the power is a unit-mean exponential draw."""

    def fading(self, pairs: Pairs, random: Random) -> Tensor:
        if self.doppler_hz is None:
            return random.uniform_at("fading", pairs.key).log_().neg_()
        return scattered(pairs, random, self.doppler_hz).abs().square()


class Rician(Channel):
    """A steady line of sight beside the scattered paths, with unit mean power in all."""

    k_factor: NonNegative = 4.0
    """K: the power of the line of sight over that of the scattered paths, as a plain ratio."""

    def fading(self, pairs: Pairs, random: Random) -> Tensor:
        amplitude = scattered(pairs, random, self.doppler_hz) + math.sqrt(self.k_factor)
        return amplitude.abs().square() / (self.k_factor + 1)


def from_db(level_db: Tensor) -> Tensor:
    return (level_db * (math.log(10) / 10)).exp_()


def scattered(pairs: Pairs, random: Random, doppler_hz: float | None) -> Tensor:
    """A complex Gaussian amplitude of unit power, with autocorrelation J₀(2π · doppler · lag).

    Clarke's model: equal paths with random phases arrive from all round. A pair keeps its paths
    through the episode, so the amplitude is a function of time and needs no state.
    """
    if doppler_hz is None:
        power, phase = pairs.uniform(random, "scattering", 2)
        return torch.polar(power.log().neg_().sqrt_(), math.tau * phase)
    draws = pairs.uniform(random.at_round(0), "paths", _NUM_FADING_PATHS + 1)
    path = torch.arange(_NUM_FADING_PATHS, device=draws.device)[:, None, None, None]
    # Half a circle holds every Doppler shift once.
    shift = ((path + draws[0]) * (math.pi / _NUM_FADING_PATHS)).cos_()
    # Whole turns go in float64, which keeps the phase exact late in an episode.
    turns = (shift * (doppler_hz * pairs.time_s(random))).frac_().float()
    phase = turns.add_(draws[1:]).mul_(math.tau)
    return torch.complex(phase.cos().sum(0), phase.sin().sum(0)) / math.sqrt(_NUM_FADING_PATHS)


def _shadow(pairs: Pairs, random: Random, distance_m: float) -> Tensor:
    """A unit Gaussian field per pair, with correlation exp(−(moved₁ + moved₂) / distance).

    It is a sum of plane waves over both ends' positions. The wave numbers follow the Fourier
    transform of that correlation, whose distribution function is 1 − (1 + (k · distance)²)^−½.
    """
    draws = pairs.uniform(random.at_round(0), "shadowing", 5 * _NUM_SHADOW_WAVES)
    draws = draws.unflatten(0, (5, _NUM_SHADOW_WAVES))
    here_m, there_m = torch.broadcast_tensors(pairs.here_m, pairs.there_m)
    is_first = own_rows(pairs.other) < pairs.other
    ends_m = torch.stack([choose(is_first, here_m, there_m), choose(is_first, there_m, here_m)])
    x_m, y_m = ends_m[:, None].unbind(-1)
    wave_number = draws[:2].pow(-2).sub_(1).sqrt_().div_(distance_m)
    angle = math.tau * draws[2:4]
    phase = (angle.cos() * x_m).addcmul_(angle.sin(), y_m).mul_(wave_number).sum(0)
    return phase.add_(draws[4], alpha=math.tau).cos_().sum(0) * math.sqrt(2 / _NUM_SHADOW_WAVES)
