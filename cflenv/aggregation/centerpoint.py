"""Rules that move toward a point that no few senders can pull out of the others' hull."""

from typing import Literal

from torch import Tensor

from cflenv.aggregation.geometry import MAX_DIMENSIONS, centerpoints
from cflenv.aggregation.ordering import trim
from cflenv.aggregation.quorum import QuorumRule
from cflenv.aggregation.rule import Context, conclude
from cflenv.common.bounds import Fraction
from cflenv.common.types import Inbox, Outcome


class Centerpoint(QuorumRule):
    """Odeyomi's: mixes the device's own model with a centerpoint of its neighbors'.

    For messages of d ≤ 3 values. With n ≥ (d + 1)·b + 1 neighbors, of which at most b are
    Byzantine, the centerpoint lies in the convex hull of the honest ones.
    """

    self_weight: Fraction = 0.5
    """The device's own share."""

    def dimensions(self, num_values: int) -> int:
        """How many consecutive coordinates are treated as one point."""
        return num_values

    def check(self, num_values: int) -> None:
        if self.dimensions(num_values) > MAX_DIMENSIONS:
            raise ValueError(
                f"centerpoint takes messages of up to {MAX_DIMENSIONS} values, got {num_values}. "
                "A point that is safe from b attackers in d dimensions takes (d + 1)·b + 1 "
                f"neighbors, here {num_values + 2} for one attacker, so a neural network has none. "
                "Use block_centerpoint, which is safe within each block of 2 or 3 coordinates"
            )

    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        return (count - 1) // (self.dimensions(num_values) + 1)

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        self.check(own.shape[-1])
        center = centerpoints(own, inbox, self.dimensions(own.shape[-1]))
        # No message is accepted or refused as a whole, so verdicts are those of trimming.
        return conclude(center.lerp_(own, self.self_weight), trim(own, inbox, b)[1])


class BlockCenterpoint(Centerpoint):
    """A centerpoint in each block of consecutive coordinates, for models of any size.

    With n ≥ (block_size + 1)·b + 1 neighbors, each block of the result lies in the hull of the
    same block of the honest messages. The whole vector need not lie in their hull.
    """

    block_size: Literal[2, 3] = 2
    """Coordinates per block. Against one attacker, 2 takes four neighbors and 3 takes five."""

    def dimensions(self, num_values: int) -> int:
        return min(self.block_size, num_values)
