"""A device's own data, as a rule may use it to judge messages, and an attacker to fool that."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree
from cflenv.common.types import Batch, LocalData
from cflenv.simulation.devices import Devices

# A balanced batch is picked from a larger draw, in which the rare classes turn up.
_BALANCED_SIZE, _DRAW_SIZE = 32, 128


@dataclass(frozen=True)
class DrawnLocalData(LocalData):
    """One round's batches of each learner. They are drawn when first used, and only once."""

    devices: Devices
    device_data: Tree
    random: Random
    stream: str

    def loss(self, messages: Tensor) -> Tensor:
        """Of ``[networks, learners, candidates, values]``, on a batch like those of training."""
        weights, batch = self.devices.learner.weights(messages), self._plain
        batch = Batch(batch.inputs[:, :, None], batch.targets[:, :, None])
        return self.devices.objective.loss(weights, batch).nan_to_num(math.inf)

    @property
    def targets(self) -> Tensor:
        return self._balanced.targets

    def outputs(self, weights: Tensor) -> Tensor:
        return self.devices.objective.outputs(weights, self._balanced.inputs[:, :, None])

    def loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return self.devices.task.loss_gradient(outputs, targets)

    def gradient(self, weights: Tensor, output_gradient: Callable[[Tensor], Tensor]) -> Tensor:
        architecture = self.devices.objective.architecture
        return architecture.gradient(weights, self._balanced.inputs, output_gradient).total

    @cached_property
    def _plain(self) -> Batch:
        return self._draw(self.devices.learner.batch_size)

    @cached_property
    def _balanced(self) -> Batch:
        if self.devices.task.num_outputs == 1:
            return self._draw(_BALANCED_SIZE)
        task, count = self.devices.task, self.devices.num_learners
        return task.draw_some(
            self.device_data, self.random, self.stream, count, _DRAW_SIZE, self._even_picks
        )

    def _even_picks(self, targets: Tensor) -> Tensor:
        """Evenly spaced, from the samples sorted by class and weighted by its rarity."""
        classes = torch.arange(targets.shape[-1], device=targets.device)
        label, order = (targets @ classes.float()).long().sort(stable=True)
        bounds = targets.sum(-2).gather(-1, label).reciprocal().cumsum(-1)
        offset = self.random.uniform(f"{self.stream} picks", label.shape[1], 1)
        marks = (torch.arange(_BALANCED_SIZE, device=label.device) + offset) / _BALANCED_SIZE
        return order.gather(-1, torch.searchsorted(bounds, marks * bounds[..., -1:]))

    def _draw(self, size: int) -> Batch:
        devices = self.devices
        return devices.task.draw(
            self.device_data, self.random, self.stream, devices.num_learners, size
        )
