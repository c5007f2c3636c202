"""Odeyomi's online linear regression."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.bounds import (
    NonNegative,
)
from cflenv.common.randomness import Random
from cflenv.common.types import Batch
from cflenv.learning.models import Dense, Model
from cflenv.learning.objective import Objective
from cflenv.learning.online import TEST_SHAPE, VALIDATION_SHAPE, Online, common_random
from cflenv.learning.partitions import Partition
from cflenv.learning.task import Data, Task

_INPUT_VARIANCE = 1 / 3


class Regression(Online, Data):
    """Inputs are uniform in (−1, 1), and ``y = ⟨θ, x⟩ + noise`` (Odeyomi's eq. 27).

    A task's θ is ``ω₀ + spread · traits``, where the first half of ω₀, rounded down, is 1 and the
    rest 0. The loss is half the squared error plus the ridge penalty. ``partition`` plays no part.
    """

    dimension: Annotated[int, Field(gt=0, le=10_000)] = 3
    """Length of x and of θ."""
    ridge: NonNegative = 1.0
    """λ in the penalty ``λ/2 · ‖w‖²``."""
    noise: NonNegative = 1.0
    """Standard deviation of the labels' noise."""
    spread: NonNegative = 0.0
    """Standard deviation of θ between tasks. 0 is the paper's single, stationary task."""

    def load(self, torch_device: torch.device) -> RegressionTask:
        return RegressionTask(self, torch_device)


class ZeroLinear(Model):
    """One dense layer without a bias, whose weights start at 0."""

    def build_for(self, input_shape: tuple[int, ...], num_outputs: int) -> Dense:
        return _DenseFromZero((math.prod(input_shape), num_outputs), bias=False)


class _DenseFromZero(Dense):
    def initial(self, random: Random) -> Tensor:
        return torch.zeros_like(super().initial(random))


@dataclass(frozen=True)
class DeviceTasks:
    """With m the minimizer of a device's task, and w the model that the device brought to it."""

    ellipses: Tensor  # [networks, devices, 2, dimension]
    minimizers: Tensor  # [networks, devices, dimension], Σ m over the rounds so far
    misses: Tensor  # [networks, devices], Σ ‖w − m‖² − ‖m‖² over the rounds so far


class RegressionTask(Task):
    """A linear model's risk is ``h/2 · ‖w − m‖²`` plus a constant, with ``h = 1/3 + λ``.

    An exact gradient step of size α shrinks ``w − m`` by ``1 − α·h``, so the best initializer in
    hindsight is the mean of m over honest devices and rounds, and eq. 12 has a closed form.
    """

    def __init__(self, settings: Regression, torch_device: torch.device) -> None:
        self.settings, self.ridge = settings, settings.ridge
        self.input_shape, self.num_outputs = (settings.dimension,), 1
        self.curvature = _INPUT_VARIANCE + settings.ridge
        place = torch.arange(settings.dimension, device=torch_device)
        self.typical = (place < settings.dimension // 2).float()
        self.best_initializer = self._minimizer(self.typical)
        random = common_random(torch_device)
        test = self._sample(self.typical[None, None], random, "test", math.prod(TEST_SHAPE))
        self.test = Batch(test.inputs[0, 0], test.targets[0, 0])

    def deal(self, partition: Partition, num_devices: int, random: Random) -> DeviceTasks:
        ellipses = self.settings.draw_ellipses(random, num_devices, self.settings.dimension)
        zeros = torch.zeros_like(ellipses[:, :, 0], dtype=torch.float64)
        return DeviceTasks(ellipses, zeros, zeros.sum(-1))

    def draw(
        self, device_data: DeviceTasks, random: Random, stream: str, num_devices: int, size: int
    ) -> Batch:
        truth = self._truth(
            self.settings.traits(device_data.ellipses[:, :num_devices], random.round)
        )
        return self._sample(truth, random, stream, size)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets).square().sum(-1) / 2

    def loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs - targets

    def validation_loss(
        self, device_data: DeviceTasks, objective: Objective, weights: Tensor, random: Random
    ) -> Tensor:
        common = common_random(weights.device)
        return self._unseen_loss(objective, weights, common, "validation", *VALIDATION_SHAPE)

    def metrics(
        self, device_data: DeviceTasks, objective: Objective, weights: Tensor, random: Random
    ) -> dict[str, Tensor]:
        loss = self._unseen_loss(objective, weights, random.at_round(0), "test", *TEST_SHAPE)
        if not self._is_linear(objective):
            return {"loss": loss}
        return {
            "loss": loss,
            "regret": self.regret(device_data, weights.shape[1], random.round).to(weights.dtype),
            "distance": (weights - self.best_initializer).norm(dim=-1),
        }

    def regret(self, device_data: DeviceTasks, num_honest: int, num_rounds: Tensor) -> Tensor:
        """Each honest device's share of eq. 12, over the rounds so far."""
        minimizers, misses = (
            device_data.minimizers[:, :num_honest],
            device_data.misses[:, :num_honest],
        )
        best = minimizers.mean(1, keepdim=True) / num_rounds[:, None, None].clamp(min=1)
        best_misses = (best * (num_rounds[:, None, None] * best - 2 * minimizers)).sum(-1)
        shrinkage = 1 - self.settings.adaptation_rate * self.curvature
        return self.curvature / 2 * shrinkage**2 * (misses - best_misses)

    def advance(
        self, device_data: DeviceTasks, objective: Objective, weights: Tensor, random: Random
    ) -> DeviceTasks:
        """Charges each model on the task that it meets next, which it has not trained on."""
        if not self._is_linear(objective):
            return device_data
        num_honest, num_devices = weights.shape[1], device_data.misses.shape[1]
        truth = self._truth(self.settings.traits(device_data.ellipses, random.round + 1))
        minimizer = self._minimizer(truth).double()
        miss = (weights * (weights - 2 * minimizer[:, :num_honest])).sum(-1)
        misses = device_data.misses + pad(miss, (0, num_devices - num_honest))
        return replace(device_data, minimizers=device_data.minimizers + minimizer, misses=misses)

    def _is_linear(self, objective: Objective) -> bool:
        model = objective.architecture
        return isinstance(model, Dense) and model.num_weights == self.settings.dimension

    def _truth(self, traits: Tensor) -> Tensor:
        return self.typical + self.settings.spread * traits

    def _minimizer(self, truth: Tensor) -> Tensor:
        return truth * (_INPUT_VARIANCE / self.curvature)

    def _sample(self, truth: Tensor, random: Random, stream: str, size: int) -> Batch:
        _, num_tasks, dimension = truth.shape
        inputs = 2 * random.uniform(stream, num_tasks, size, dimension) - 1
        noise = self.settings.noise * random.normal(f"{stream} noise", num_tasks, size, 1)
        return Batch(inputs, inputs @ truth[..., None] + noise)

    def _unseen_loss(
        self,
        objective: Objective,
        weights: Tensor,
        random: Random,
        stream: str,
        num_tasks: int,
        size: int,
    ) -> Tensor:
        settings = self.settings
        truth = self._truth(random.normal(f"{stream} tasks", num_tasks, settings.dimension))
        support = self._sample(truth, random, f"{stream} support", settings.adaptation_size)
        query = self._sample(truth, random, f"{stream} query", size)
        support, query = (Batch(b.inputs[:, None], b.targets[:, None]) for b in (support, query))
        adapted = settings.adapt(objective, weights[:, :, None], support)
        return objective.loss(adapted, query).mean(-1)
