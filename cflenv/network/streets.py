"""Movement along a grid of streets."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.bounds import (
    Fraction,
    Positive,
)
from cflenv.common.randomness import Random
from cflenv.common.tensors import choose, constant, with_axis
from cflenv.network.mobility import Motion, SpeedRange, everyone_at
from cflenv.network.population import Network

# A step takes each device's crossings one after another.
_MAX_CROSSINGS = 100


@dataclass(frozen=True)
class Drive:
    """Where each device is on the grid, in blocks."""

    corner: Tensor  # [networks, devices, 2], the crossing that it last passed
    heading: Tensor  # [networks, devices, 2], a unit step along one axis
    progress: Tensor  # [networks, devices], along this block
    speed_mps: Tensor  # [networks, devices]


class Manhattan(SpeedRange):
    """Each device drives at its own steady speed through a square grid, and turns at random.

    The square has the area of the disc, to the nearest block. At its edge, a device that would
    drive out turns instead, so all streets are equally busy at all times.
    """

    block_m: Positive = 200.0
    """The distance between two crossings."""
    turn_probability: Fraction = 0.5
    """At each crossing; left and right are equally likely."""

    def check(self, network: Network) -> None:
        if (num_crossings := self._num_crossings(network)) > _MAX_CROSSINGS:
            raise ValueError(
                f"a device could pass {num_crossings:,} crossings in a round, and the limit is "
                f"{_MAX_CROSSINGS}; raise mobility.block_m, or lower mobility.max_speed_mps or "
                "network.round_s"
            )

    def start(self, network: Network, random: Random) -> Motion:
        self.check(network)
        num_blocks = self._num_blocks(network)
        draws = random.uniform("placement", network.num_devices, 6)
        block, street, axis, way, progress, pace = draws.unbind(-1)
        backward = (way < 0.5).long()
        along = (block.double() * num_blocks).long() + backward
        corner = torch.stack([along, (street.double() * (num_blocks + 1)).long()], -1)
        heading = torch.stack([1 - 2 * backward, torch.zeros_like(backward)], -1)
        corner, heading = (choose(axis < 0.5, each, each.flip(-1)) for each in (corner, heading))
        return self._motion(Drive(corner, heading, progress, self.speed_mps(pace)), network)

    def move(self, motion: Motion, network: Network, random: Random) -> Motion:
        drive, num_blocks = motion.plan, with_axis(self._num_blocks(network))
        corner, heading = drive.corner, drive.heading
        progress = drive.progress + drive.speed_mps * (network.round_s / self.block_m)

        def leaves(step: Tensor) -> Tensor:
            return ((corner + step < 0) | (corner + step > num_blocks)).any(-1)

        for crossing in range(self._num_crossings(network)):
            wish, coin = random.uniform(f"crossing {crossing}", network.num_devices, 2).unbind(-1)
            arrived = progress >= 1
            corner = choose(arrived, corner + heading, corner)
            left = heading.flip(-1) * constant((-1, 1), heading.device)
            side = choose(coin < 0.5, left, -left)
            side = choose(leaves(side), -side, side)
            # Along the edge half of all devices must turn in, to make up for those who come out.
            chance = torch.where(leaves(-side), 0.5, self.turn_probability)
            heading = choose(arrived & ((wish < chance) | leaves(heading)), side, heading)
            progress = progress - arrived.float()
        return self._motion(Drive(corner, heading, progress, drive.speed_mps), network)

    def _num_blocks(self, network: Network) -> Tensor | int:
        side: Tensor | float = network.radius_m * math.sqrt(math.pi) / self.block_m
        return side.round().clamp(min=1) if isinstance(side, Tensor) else max(round(side), 1)

    def _num_crossings(self, network: Network) -> int:
        """The most that a device can pass in a round. Where speeds vary, a GPU waits for it."""
        most: Tensor | float = self.max_speed_mps * network.round_s / self.block_m
        return math.ceil(most.max() if isinstance(most, Tensor) else most)

    def _motion(self, drive: Drive, network: Network) -> Motion:
        place = drive.corner + drive.heading * drive.progress[..., None]
        return everyone_at((place - with_axis(self._num_blocks(network)) / 2) * self.block_m, drive)
