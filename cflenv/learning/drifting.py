"""Digit tasks that differ by device and drift in time."""

import math
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import affine_grid, embedding, grid_sample

from cflenv.common.bounds import (
    NonNegative,
)
from cflenv.common.randomness import Random
from cflenv.common.tensors import map_tree
from cflenv.common.types import Batch
from cflenv.learning.classification import Classification, Images
from cflenv.learning.objective import Objective
from cflenv.learning.online import TEST_SHAPE, VALIDATION_SHAPE, Online, common_random
from cflenv.learning.partitions import Partition
from cflenv.learning.task import Task


class DriftingDigits(Online, Images):
    """A task is a mix of classes, a labelling of them, and an angle by which images are turned.

    Devices draw from the whole training set by their task, so ``partition`` plays no part.
    """

    class_skew: NonNegative = 2.0
    """Standard deviation of the logarithm of a class's share. 0 makes classes equally likely."""
    label_shuffle: NonNegative = 1.0
    """Classes are labelled in the order of ``class + label_shuffle · trait``; 0 keeps them."""
    rotation_deg: Annotated[float, Field(ge=0, le=360)] = 15.0
    """Standard deviation of the angle."""

    def load(self, torch_device: torch.device) -> DriftingClassification:
        return DriftingClassification(self, torch_device)


class _Stock:
    """A set of samples to draw from by class."""

    def __init__(self, samples: Batch) -> None:
        self.samples = samples
        self.by_class = samples.targets.argmax(-1).argsort(stable=True)
        self.count = samples.targets.sum(0).long()
        self.first = self.count.cumsum(0) - self.count

    def draw(self, logits: Tensor, uniform: Tensor) -> Batch:
        """A sample for each pair of draws ``[..., samples, 2]``, by the logits of the classes."""
        bounds = logits.masked_fill(self.count == 0, -torch.inf).softmax(-1).cumsum(-1)
        label = torch.searchsorted(bounds, uniform[..., 0] * bounds[..., -1:])
        picks = self.by_class[self.first[label] + (uniform[..., 1] * self.count[label]).long()]
        return map_tree(lambda table: embedding(picks, table), self.samples)


class DriftingClassification(Classification):
    """A device's data is an ellipse of traits: two per class, then the angle.

    Models are scored after adapting to a task that no device has. They adapt on training images,
    and are scored on validation images for the reward, and on test images for the metrics.
    """

    def __init__(self, settings: DriftingDigits, torch_device: torch.device) -> None:
        super().__init__(settings, torch_device)
        if settings.rotation_deg and len(self.input_shape) < 3:
            raise ValueError(
                f"data.rotation_deg must be 0, because {settings.source} holds no images to turn"
            )
        self.settings = settings
        self._num_traits = 2 * self.num_outputs + 1
        self._train_stock, self._test_stock = _Stock(self.train), _Stock(self.test)
        self._validation_tasks = self._unseen(
            _Stock(self.validation), common_random(torch_device), "validation", *VALIDATION_SHAPE
        )

    def deal(self, partition: Partition, num_devices: int, random: Random) -> Tensor:
        return self.settings.draw_ellipses(random, num_devices, self._num_traits)

    def implied_settings(self, partition: Partition, num_devices: int) -> dict[str, int | None]:
        undealt = Task.implied_settings(self, partition, num_devices)
        return super().implied_settings(partition, num_devices) | undealt

    def draw(
        self, device_data: Tensor, random: Random, stream: str, num_devices: int, size: int
    ) -> Batch:
        traits = self.settings.traits(device_data[:, :num_devices], random.round)
        return self._sample(self._train_stock, traits, random, stream, size)

    def validation_loss(
        self, device_data: Tensor, objective: Objective, weights: Tensor, random: Random
    ) -> Tensor:
        losses = [
            objective.loss(self.settings.adapt(objective, weights, support), query)
            for support, query in self._validation_tasks
        ]
        return torch.stack(losses).mean(0)

    # Devices hold no rows here.
    validation_error, draw_poisson = Task.validation_error, Task.draw_poisson
    draw_some = Task.draw_some
    num_rows, num_samples = Task.num_rows, Task.num_samples

    def metrics(
        self, device_data: Tensor, objective: Objective, weights: Tensor, random: Random
    ) -> dict[str, Tensor]:
        """Means over unseen tasks, which are the same throughout an episode."""
        scores = [
            self.score(objective, self.settings.adapt(objective, weights, support), query)
            | {"unadapted_accuracy": self.score(objective, weights, query)["accuracy"]}
            for support, query in self._unseen(
                self._test_stock, random.at_round(0), "test", *TEST_SHAPE
            )
        ]
        return map_tree(lambda *by_task: torch.stack(by_task).mean(0), *scores)

    def _unseen(
        self, stock: _Stock, random: Random, stream: str, num_tasks: int, size: int
    ) -> list[tuple[Batch, Batch]]:
        """For each of some new tasks, a batch to adapt on and one of ``stock`` to be scored on."""
        traits = random.normal(f"{stream} tasks", num_tasks, self._num_traits)
        support_size = self.settings.adaptation_size
        support = self._sample(self._train_stock, traits, random, f"{stream} support", support_size)
        query = self._sample(stock, traits, random, f"{stream} query", size)
        return [
            map_tree(lambda samples, task=task: samples[:, task, None], (support, query))
            for task in range(num_tasks)
        ]

    def _sample(
        self, stock: _Stock, traits: Tensor, random: Random, stream: str, size: int
    ) -> Batch:
        settings = self.settings
        shares, shifts, turn = traits.split(self.num_outputs, -1)
        uniform = random.uniform(stream, traits.shape[1], size, 2)
        batch = stock.draw(settings.class_skew * shares, uniform)
        classes = torch.arange(self.num_outputs, device=traits.device)
        class_of_label = (classes + settings.label_shuffle * shifts).argsort(dim=-1, stable=True)
        targets = batch.targets.gather(-1, class_of_label[..., None, :].expand_as(batch.targets))
        if not settings.rotation_deg:
            return Batch(batch.inputs, targets)
        angle = math.radians(settings.rotation_deg) * turn[..., 0]
        return Batch(rotate(batch.inputs, angle, *self.input_shape[-2:]), targets)


def rotate(inputs: Tensor, angle: Tensor, height: int, width: int) -> Tensor:
    """Flat images ``[..., samples, pixels]``, turned anticlockwise by ``[...]`` radians."""
    cos, sin = angle.cos(), angle.sin()
    # The grid's coordinates run from -1 to 1 along both sides, whatever their lengths.
    matrix = torch.stack(
        [cos, -sin * height / width, 0 * cos, sin * width / height, cos, 0 * cos], -1
    )
    images = inputs.view(angle.numel(), -1, height, width)
    grid = affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
    return grid_sample(images, grid, align_corners=False).view_as(inputs)
