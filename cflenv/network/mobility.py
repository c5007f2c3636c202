"""How devices move."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from pydantic import model_validator
from torch import Tensor

from cflenv.common.bounds import (
    Positive,
    Real,
)
from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.tensors import Tree, choose, with_axis
from cflenv.network.population import Network


@dataclass(frozen=True)
class Motion:
    position_m: Tensor  # [networks, devices, 2]
    present: Tensor  # [networks, devices]
    plan: Tree = None  # whatever the mobility model carries from round to round


class Mobility(Part):
    """Places devices and moves them once a round."""

    keeps_everyone: ClassVar[bool] = False
    """A promise that no device is ever absent, which spares the simulation some work."""

    @abstractmethod
    def start(self, network: Network, random: Random) -> Motion: ...

    @abstractmethod
    def move(self, motion: Motion, network: Network, random: Random) -> Motion: ...

    def check(self, network: Network) -> None:
        """Raise ``ValueError`` if this movement does not fit the network."""

    def neighbor_distance_m(self, network: Network) -> float | None:
        """The typical distance to the ⌊k/2⌋-th nearest device, where a file decides it.

        An unset bandwidth then follows it.
        """
        return None


def point_in_disc(uniform: Tensor, radius_m: float) -> Tensor:
    """Uniform points ``[..., 2]`` from pairs of uniform draws."""
    return torch.view_as_real(
        torch.polar(radius_m * uniform[..., 0].sqrt(), math.tau * uniform[..., 1])
    )


def everyone_at(position_m: Tensor, plan: Tree = None) -> Motion:
    return Motion(position_m, torch.ones_like(position_m[..., 0], dtype=torch.bool), plan)


def _scatter_over_disc(network: Network, random: Random) -> Tensor:
    return point_in_disc(random.uniform("placement", network.num_devices, 2), network.radius_m)


class Static(Mobility):
    """Devices stay where they start: at uniform points of the disc, or at given ones."""

    keeps_everyone = True
    per_network = ("network.radius_m",)

    positions_m: tuple[tuple[Real, Real], ...] | None = None
    """An ``[x, y]`` for each device. Who stands where is drawn anew each episode."""

    def start(self, network: Network, random: Random) -> Motion:
        if self.positions_m is None:
            return everyone_at(_scatter_over_disc(network, random))
        self.check(network)
        place = random.uniform("placement", network.num_devices).argsort(stable=True)
        return everyone_at(torch.tensor(self.positions_m, device=place.device)[place])

    def move(self, motion: Motion, network: Network, random: Random) -> Motion:
        return motion

    def check(self, network: Network) -> None:
        if self.positions_m is not None and len(self.positions_m) != network.num_devices:
            raise ValueError(
                f"mobility.positions_m has {len(self.positions_m)} points "
                f"for {network.num_devices} devices"
            )


class SpeedRange(Mobility):
    """Movement at speeds that are drawn uniformly from a range."""

    keeps_everyone = True
    per_network = ("network.radius_m", "mobility.min_speed_mps", "mobility.max_speed_mps")

    min_speed_mps: Positive = 1.0
    """The slowest speed that is drawn."""
    max_speed_mps: Positive = 10.0
    """The fastest."""

    @model_validator(mode="after")
    def _speeds_are_ordered(self) -> Self:
        if self.min_speed_mps > self.max_speed_mps:
            raise ValueError("min_speed_mps exceeds max_speed_mps")
        return self

    def speed_mps(self, uniform: Tensor) -> Tensor:
        return self.min_speed_mps + uniform * (self.max_speed_mps - self.min_speed_mps)


class RandomWaypoint(SpeedRange):
    """Straight legs to uniform points of the disc, each at its own speed.

    A device that arrives sets off again in the next round. Episodes start in the stationary
    distribution, so density and speed do not drift.
    """

    def start(self, network: Network, random: Random) -> Motion:
        # A device is found on a leg in proportion to the leg's length and to 1 / speed. The leg's
        # line is then at an offset p from the center with density ∝ (1 − p²)², as the median of
        # five uniform draws is. Along its chord, the leg spans the least and the greatest of four
        # uniform points, and the device is at one of the other two.
        draws = random.uniform("placement", network.num_devices, 12)
        offset = 2 * draws[..., :5].sort().values[..., 2] - 1
        along = (2 * draws[..., 5:9].sort().values - 1) * (1 - offset.square()).sqrt()[..., None]
        coin, angle, slowness = draws[..., 9:].unbind(-1)
        frame_m = torch.polar(torch.ones_like(angle) * network.radius_m, math.tau * angle)
        position_m, waypoint_m = (
            torch.view_as_real(frame_m * torch.complex(place, offset))
            for place in (torch.where(coin < 0.5, along[..., 1], along[..., 2]), along[..., 3])
        )
        speed_mps = self.min_speed_mps * (self.max_speed_mps / self.min_speed_mps) ** slowness
        return everyone_at(position_m, (waypoint_m, speed_mps))

    def move(self, motion: Motion, network: Network, random: Random) -> Motion:
        waypoint_m, speed_mps = motion.plan
        ahead_m = waypoint_m - motion.position_m
        covered = speed_mps * network.round_s / ahead_m.norm(dim=-1)
        position_m = motion.position_m + covered.clamp(max=1)[..., None] * ahead_m
        arrived = covered >= 1
        next_waypoint_m, next_speed_mps = self._next_leg(network, random)
        plan = (
            choose(arrived, next_waypoint_m, waypoint_m),
            choose(arrived, next_speed_mps, speed_mps),
        )
        return Motion(position_m, motion.present, plan)

    def _next_leg(self, network: Network, random: Random) -> tuple[Tensor, Tensor]:
        draws = random.uniform("waypoint", network.num_devices, 3)
        return point_in_disc(draws, network.radius_m), self.speed_mps(draws[..., 2])


class GaussMarkov(Mobility):
    """Each component of velocity is a Gauss-Markov process, and devices bounce off the disc's edge.

    Positions are uniform and speeds are Rayleigh at all times.
    """

    keeps_everyone = True
    per_network = ("network.radius_m", "mobility.mean_speed_mps")

    mean_speed_mps: Positive = 5.0
    """The mean of the speed's Rayleigh distribution."""
    memory_s: Positive = 20.0
    """The time in which the correlation of velocity falls to 1/e."""

    def start(self, network: Network, random: Random) -> Motion:
        return everyone_at(_scatter_over_disc(network, random), self._velocity_mps(network, random))

    def move(self, motion: Motion, network: Network, random: Random) -> Motion:
        kept = math.exp(-network.round_s / self.memory_s)
        fresh_mps = self._velocity_mps(network, random)
        velocity_mps = torch.view_as_complex(
            kept * motion.plan + math.sqrt(1 - kept**2) * fresh_mps
        )
        position_m, turn = _bounce(
            torch.view_as_complex(motion.position_m),
            velocity_mps * network.round_s,
            network.radius_m,
        )
        plan = torch.view_as_real(velocity_mps * turn)
        return Motion(torch.view_as_real(position_m), motion.present, plan)

    def _velocity_mps(self, network: Network, random: Random) -> Tensor:
        deviation_mps = self.mean_speed_mps * math.sqrt(2 / math.pi)
        return with_axis(deviation_mps) * random.normal("velocity", network.num_devices, 2)


def _bounce(position_m: Tensor, stride_m: Tensor, radius_m: float) -> tuple[Tensor, Tensor]:
    """Where a billiard ball ends in a disc, and how it has turned, as complex numbers.

    All chords of its path have one length, and each is the last turned by one angle.
    """
    heading = torch.exp(1j * stride_m.angle())
    local_m = position_m / heading
    half_chord_m = (radius_m**2 - local_m.imag.square()).clamp(min=1e-12).sqrt()
    travelled_m = (local_m.real + half_chord_m).clamp(min=0) + stride_m.abs()
    num_bounces = travelled_m.div(2 * half_chord_m, rounding_mode="floor")
    turn = torch.exp(1j * num_bounces * (2 * local_m.imag.atan2(half_chord_m) - math.pi))
    along_m = travelled_m % (2 * half_chord_m) - half_chord_m
    return heading * turn * torch.complex(along_m, local_m.imag), turn
