"""Classification with a cross-entropy loss."""

import os
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from pydantic import ValidationInfo, field_validator
from torch import Tensor
from torch.nn.functional import avg_pool2d, embedding, one_hot

from cflenv.common.bounds import Count
from cflenv.common.primitives import look_up
from cflenv.common.randomness import Random
from cflenv.common.settings import locate
from cflenv.common.tensors import Tree
from cflenv.common.types import Batch
from cflenv.learning.dataset import Dataset
from cflenv.learning.dealing import USUAL_VALIDATION_SIZE, Dealer, Shares
from cflenv.learning.objective import Objective
from cflenv.learning.partitions import Partition
from cflenv.learning.pixels import WHITE
from cflenv.learning.sources import EMBEDDED, NAMES, read_dataset
from cflenv.learning.task import Data, Task

# Testing in pieces bounds the memory that all devices' activations take together.
_TEST_CHUNK = 250


class Labelled(Data):
    """A fixed set of samples in classes."""

    downsample: Count = 2
    """Side of the square of pixels that is averaged into one. Vectors stay as they are."""
    validation_size: Count | None = None
    """Training samples that are set aside, evenly by class, as the common validation set. Unset:
    100, but at least one sample and at most a fifth of each class."""

    @abstractmethod
    def read(self) -> Dataset: ...

    @property
    def num_scored(self) -> int:
        return self.validation_size or USUAL_VALIDATION_SIZE

    def load(self, torch_device: torch.device) -> Classification:
        return Classification(self.read(), self.downsample, self.validation_size, torch_device)


class Images(Labelled):
    """Digits, or any data set that is given by name, by path or as arrays."""

    source: str | Dataset = EMBEDDED
    """``"digits"`` (the embedded MNIST subset), ``"mnist"``, ``"fashion_mnist"``, ``"cifar10"``,
    a folder of IDX or CIFAR-10 files or one of its IDX files, an ``.npz`` file, or a
    ``cflenv.Dataset``."""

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

    def load(self, torch_device: torch.device) -> Classification:
        # A file may change between two loads; what a name stands for does not.
        return (
            _load_named(self, torch_device) if self.source in NAMES else super().load(torch_device)
        )


@lru_cache(maxsize=4)
def _load_named(images: Images, torch_device: torch.device) -> Classification:
    return Labelled.load(images, torch_device)


class Classification(Task):
    """``samples`` is the training set in the user's order; devices hold its row numbers."""

    def __init__(
        self,
        dataset: Dataset,
        downsample: int,
        validation_size: int | None,
        torch_device: torch.device,
    ) -> None:
        self.dealer = Dealer(dataset.y_train, validation_size)
        channels, *sides = dataset.x_train.shape[1:]
        if sides and downsample > min(sides):
            raise ValueError(f"data.downsample ({downsample}) exceeds the side of an image")
        self.input_shape = (channels, *(side // downsample for side in sides))
        self.num_outputs = len(dataset.classes)

        def batch(samples: np.ndarray, labels: np.ndarray) -> Batch:
            inputs = torch.tensor(samples) / (WHITE if samples.dtype == np.uint8 else 1)
            if sides:
                inputs = avg_pool2d(inputs, downsample).flatten(1)
            targets = one_hot(torch.tensor(labels), self.num_outputs).float()
            return Batch(inputs.to(torch_device), targets.to(torch_device))

        self.samples = batch(dataset.x_train, dataset.y_train)
        self.validation = self._rows(torch.tensor(self.dealer.held_out, device=torch_device))
        self.test = batch(dataset.x_test, dataset.y_test)

    @property
    def train(self) -> Batch:
        """A copy of the samples outside the usual validation set."""
        return self._rows(torch.tensor(self.dealer.kept, device=self.samples.inputs.device))

    @property
    def train_images(self) -> Tensor | None:
        return self.train.inputs if len(self.input_shape) == 3 else None

    def deal(self, partition: Partition, num_devices: int, random: Random) -> Tree:
        return self.dealer(partition, num_devices, random)

    def implied_settings(self, partition: Partition, num_devices: int) -> dict[str, int | None]:
        return {
            "data.validation_size": self.dealer.implied_validation_size(),
            "partition.samples_per_device": self.dealer.implied_samples(partition, num_devices),
        }

    def draw(
        self, device_data: Tree, random: Random, stream: str, num_devices: int, size: int
    ) -> Batch:
        return self._rows(_drawn_rows(device_data, random.uniform(stream, num_devices, size)))

    def draw_some(
        self,
        device_data: Tree,
        random: Random,
        stream: str,
        num_devices: int,
        size: int,
        pick: Callable[[Tensor], Tensor],
    ) -> Batch:
        """Only the chosen inputs are looked up."""
        rows = _drawn_rows(device_data, random.uniform(stream, num_devices, size))
        return self._rows(rows.gather(-1, pick(embedding(rows, self.samples.targets))))

    def _rows(self, rows: Tensor) -> Batch:
        targets = embedding(rows, self.samples.targets)  # This checks the indices.
        return Batch(look_up(self.samples.inputs, rows), targets)

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        # A softmax along a short last axis is twenty times slower than along the one before it.
        return -(outputs.mT.log_softmax(-2) * targets.mT.contiguous()).sum(-2)

    def loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return outputs.mT.softmax(-2).mT - targets

    def validation_loss(
        self, device_data: Tree, objective: Objective, weights: Tensor, random: Random
    ) -> Tensor:
        return objective.loss(weights, self._validation(device_data))

    def validation_error(
        self, device_data: Tree, objective: Objective, weights: Tensor, random: Random
    ) -> Tensor:
        return 1 - self.score(objective, weights, self._validation(device_data))["accuracy"]

    def _validation(self, shares: Shares) -> Batch:
        return self.validation if shares.validation is None else self._rows(shares.validation)

    def metrics(
        self, device_data: Tree, objective: Objective, weights: Tensor, random: Random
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


def _drawn_rows(shares: Shares, uniform: Tensor) -> Tensor:
    num_devices = uniform.shape[1]
    picks = (uniform.double() * shares.count[:, :num_devices, None]).long()
    return shares.rows[:, :num_devices].gather(-1, picks)
