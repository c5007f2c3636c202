"""The gradient of DP-SGD (Abadi et al., *Deep Learning with Differential Privacy*)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from cflenv.common.types import Batch
from cflenv.learning.objective import Objective


@dataclass(frozen=True)
class Clipping:
    """Each sample's gradient is clipped, and their sum gets noise."""

    norm: float
    noise: Callable[[int, int], Tensor]  # (step, n) -> the noise [..., n] on that step's sum

    def gradient(self, objective: Objective, weights: Tensor, batch: Batch) -> Tensor:
        """The sum without the noise. A sample whose targets are all 0 was not drawn."""
        is_drawn = batch.targets.sum(-1, keepdim=True)

        def loss_gradient(outputs: Tensor) -> Tensor:
            return objective.criterion.loss_gradient(outputs, batch.targets) * is_drawn

        return objective.architecture.clipped_sum(weights, batch.inputs, loss_gradient, self.norm)


def padded_size(batch_size: int) -> int:
    """Room for a Poisson batch of this mean, which outgrows it less than once in 10²⁰ draws."""
    return math.ceil(batch_size + 10 * math.sqrt(batch_size) + 20)
