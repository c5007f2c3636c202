"""Classification with a cross-entropy loss."""

import os
from abc import abstractmethod
from functools import lru_cache

import numpy as np
import torch
from pydantic import ValidationInfo, field_validator
from torch import Tensor
from torch.nn.functional import avg_pool2d, embedding, one_hot

from cflenv.common.bounds import (
    Count,
)
from cflenv.common.primitives import look_up
from cflenv.common.randomness import Random
from cflenv.common.settings import locate
from cflenv.common.types import Batch
from cflenv.learning.dataset import Dataset
from cflenv.learning.objective import Objective
from cflenv.learning.partitions import Partition
from cflenv.learning.sources import EMBEDDED, NAMES, read_dataset
from cflenv.learning.task import Data, Task

# Testing in pieces bounds the memory that all devices' activations take together.
_TEST_CHUNK = 250


class Labelled(Data):
    """A fixed set of samples in classes."""

    downsample: Count = 2
    """Side of the square of pixels that is averaged into one. Vectors stay as they are."""
    validation_size: Count = 100
    """Training samples that are set aside, evenly by class, as the common validation set."""

    @abstractmethod
    def read(self) -> Dataset: ...

    @property
    def num_scored(self) -> int:
        return self.validation_size

    def load(self, torch_device: torch.device) -> "Classification":
        return Classification(self.read(), self.downsample, self.validation_size, torch_device)


class Images(Labelled):
    """Digits, or any data set that is given by name, by path or as arrays."""

    source: str | Dataset = EMBEDDED
    """``"digits"`` (the embedded MNIST subset), ``"mnist"``, ``"fashion_mnist"``, ``"cifar10"``,
    a folder of IDX or CIFAR-10 files, an ``.npz`` file, or a ``cflenv.Dataset``."""

    @field_validator("source", mode="before")
    @classmethod
    def _locate_source(cls, source: object, info: ValidationInfo) -> str | Dataset:
        if isinstance(source, Dataset):
            return source
        if not isinstance(source, str | os.PathLike):
            raise ValueError(
                f"expected a name, a path or a cflenv.Dataset, got a {type(source).__name__}"
            )
        return str(source if source in NAMES else locate(os.fspath(source), info))

    def read(self) -> Dataset:
        return read_dataset(self.source)

    def load(self, torch_device: torch.device) -> "Classification":
        # A file may change between two loads; what a name stands for does not.
        return (
            _load_named(self, torch_device) if self.source in NAMES else super().load(torch_device)
        )


@lru_cache(maxsize=4)
def _load_named(images: Images, torch_device: torch.device) -> "Classification":
    return Labelled.load(images, torch_device)


class Classification(Task):
    """The devices' data is indices into the training set, ``[networks, devices, samples]``."""

    def __init__(
        self, dataset: Dataset, downsample: int, validation_size: int, torch_device: torch.device
    ) -> None:
        if validation_size >= len(dataset.y_train):
            raise ValueError(
                f"data.validation_size ({validation_size}) leaves none of the "
                f"{len(dataset.y_train)} training samples to train on"
            )
        channels, *sides = dataset.x_train.shape[1:]
        if sides and downsample > min(sides):
            raise ValueError(f"data.downsample ({downsample}) exceeds the side of an image")
        self.input_shape = (channels, *(side // downsample for side in sides))
        self.num_outputs = len(dataset.classes)

        def batch(samples: np.ndarray, labels: np.ndarray) -> Batch:
            inputs = torch.tensor(samples) / (255 if samples.dtype == np.uint8 else 1)
            if sides:
                inputs = avg_pool2d(inputs, downsample).flatten(1)
            targets = one_hot(torch.tensor(labels), self.num_outputs).float()
            return Batch(inputs.to(torch_device), targets.to(torch_device))

        held_out, kept = np.split(_interleave_classes(dataset.y_train), [validation_size])
        self.labels = dataset.y_train[kept]
        self.train = batch(dataset.x_train[kept], self.labels)
        self.validation = batch(dataset.x_train[held_out], dataset.y_train[held_out])
        self.test = batch(dataset.x_test, dataset.y_test)

    @property
    def train_images(self) -> Tensor | None:
        return self.train.inputs if len(self.input_shape) == 3 else None

    def deal(self, partition: Partition, num_devices: int, random: Random) -> Tensor:
        shares = [
            partition(self.labels, num_devices, each) for each in random.generators("partition")
        ]
        return torch.tensor(np.stack(shares), device=random.key.device)

    def draw(
        self, device_data: Tensor, random: Random, stream: str, num_devices: int, size: int
    ) -> Batch:
        picks = random.integers(stream, device_data.shape[-1], num_devices, size)
        samples = device_data[:, :num_devices].gather(-1, picks)
        targets = embedding(samples, self.train.targets)  # This checks the indices.
        return Batch(look_up(self.train.inputs, samples), targets)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # A softmax along a short last axis is twenty times slower than along the one before it.
        return -(outputs.mT.log_softmax(-2) * targets.mT.contiguous()).sum(-2)

    def loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.mT.softmax(-2).mT - targets

    def validation_loss(
        self, device_data: Tensor, objective: Objective, weights: Tensor, random: Random
    ) -> Tensor:
        return objective.loss(weights, self.validation)

    def metrics(
        self, device_data: Tensor, objective: Objective, weights: Tensor, random: Random
    ) -> dict[str, Tensor]:
        return self.score(objective, weights, self.test)

    def score(self, objective: Objective, weights: Tensor, batch: Batch) -> dict[str, Tensor]:
        """Accuracy and mean loss on a batch of any size."""
        num_correct, total_loss = weights.new_zeros(2, *weights.shape[:-1])
        for chunk in batch.split(_TEST_CHUNK):
            outputs = objective.outputs(weights, chunk.inputs)
            num_correct += (outputs.argmax(-1) == chunk.targets.argmax(-1)).sum(-1)
            total_loss += self.losses(outputs, chunk.targets).sum(-1)
        size = batch.inputs.shape[-2]
        return {"accuracy": num_correct / size, "loss": total_loss / size}


def _interleave_classes(labels: np.ndarray) -> np.ndarray:
    """Sample indices: the first of each class, then the second of each, and so on."""
    by_class = np.argsort(labels, kind="stable")
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return by_class[np.argsort(place_in_class, kind="stable")]
