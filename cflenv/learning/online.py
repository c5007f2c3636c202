"""Online tasks, which differ by device and drift in time, and how a model is adapted to one."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cflenv.common.bounds import (
    NonNegative,
)
from cflenv.common.randomness import Random
from cflenv.common.settings import Settings
from cflenv.common.types import Batch
from cflenv.learning.meta import adapted
from cflenv.learning.objective import Objective

# How many unseen tasks a model is adapted to, and how many samples score it on each.
VALIDATION_SHAPE = 4, 25
TEST_SHAPE = 10, 100


class Online(Settings):
    """A task is a standard normal vector of *traits*, which each kind of data reads in its own way.

    A device's traits circle on a random ellipse of their own, ``a·cos(drift·t) + b·sin(drift·t)``.
    They are standard normal in every round, so a fresh draw is an unseen task of the same family.
    """

    drift: NonNegative = 0.3
    """Radians per round. Tasks that are π/2 apart are independent; 0 keeps each device's task."""
    adaptation_rate: NonNegative = 0.4
    """Size of the one gradient step that adapts a model to a task, whatever learner trained it."""
    adaptation_size: Annotated[int, Field(gt=0, le=10_000)] = 16
    """Samples that this step is given."""

    @property
    def num_adapted_on(self) -> int:
        return TEST_SHAPE[0] * self.adaptation_size

    def draw_ellipses(self, random: Random, num_devices: int, num_traits: int) -> Tensor:
        """Each device's a and b, ``[networks, devices, 2, traits]``."""
        return random.normal("tasks", num_devices, 2, num_traits)

    def traits(self, ellipses: Tensor, round: Tensor) -> Tensor:
        """Each device's task in a round, ``[networks, devices, traits]``."""
        angle = self.drift * round[:, None, None]
        return ellipses[:, :, 0] * angle.cos() + ellipses[:, :, 1] * angle.sin()

    def adapt(self, objective: Objective, weights: Tensor, support: Batch) -> Tensor:
        return adapted(objective, weights, support, self.adaptation_rate)


def common_random(torch_device: torch.device) -> Random:
    """The randomness of data that is the same in every episode, for a single network."""
    zero = torch.zeros(1, dtype=torch.long, device=torch_device)
    return Random(zero, zero)
