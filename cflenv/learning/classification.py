"""Classification with a cross-entropy loss."""

import os
from abc import abstractmethod
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, ValidationInfo, field_validator
from torch import Tensor
from torch.nn.functional import avg_pool2d, embedding, one_hot, pad

from cflenv.common.bounds import Count
from cflenv.common.primitives import look_up
from cflenv.common.randomness import Random
from cflenv.common.settings import locate
from cflenv.common.tensors import Tree
from cflenv.common.types import Batch
from cflenv.learning.clients import Clients
from cflenv.learning.clipping import padded_size
from cflenv.learning.dataset import Dataset
from cflenv.learning.dealing import USUAL_VALIDATION_SIZE, Dealer, Shares, deal_clients
from cflenv.learning.objective import Objective
from cflenv.learning.partitions import Partition
from cflenv.learning.pixels import WHITE, standard_scale
from cflenv.learning.sources import EMBEDDED, NAMES, names_clients, read_dataset
from cflenv.learning.tables import Layout
from cflenv.learning.task import Data, Task
from cflenv.traces.options import DecimalMark

# Testing in pieces bounds the memory that all devices' activations take together.
_TEST_CHUNK = 250


class Labelled(Data):
    """A fixed set of samples in classes."""

    downsample: Count = 2
    """Side of the square of pixels that is averaged into one. Vectors stay as they are."""
    validation_size: Count | None = None
    """Training samples that are set aside, evenly by class, as the common validation set. Unset:
    100, but at least one sample and at most a fifth of each class."""
    standardize: bool | None = None
    """Whether each feature of a vector gets mean 0 and deviation 1 on the training samples. Unset:
    yes, but for pixels, flags of 0 or 1, and vectors that lie within 0 to 1 already."""

    @abstractmethod
    def read(self) -> Dataset: ...

    @property
    def num_scored(self) -> int:
        return self.validation_size or USUAL_VALIDATION_SIZE

    def load(self, torch_device: torch.device) -> Classification:
        return Classification(self, torch_device)


class Images(Labelled):
    """Digits, or any data set that is given by name, by path or as arrays."""

    source: str | Dataset = EMBEDDED
    """``"digits"`` (the embedded MNIST subset), ``"mnist"``, ``"fashion_mnist"``, ``"cifar10"``,
    a folder of IDX, CIFAR-10 or LEAF files, an IDX, ``.npz``, ``.csv`` or ``.json`` file, or a
    ``cflenv.Dataset``."""
    label_column: str | None = None
    """Of a table. Unset: the one that is named label, target, class or y."""
    client_column: str | None = None
    """Of a table. Unset: the one that is named client, user, site or device, if there is one."""
    ignore_columns: tuple[str, ...] = ()
    """Those of a table that are no features."""
    decimal: DecimalMark | None = None
    """A table's decimal mark. Unset: the one that its numbers show."""
    test_share: Annotated[float, Field(gt=0, le=0.9)] = 0.2
    """Of each client's samples, where a file does not say which are for testing."""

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
        return read_dataset(self.source, self._layout)

    @property
    def has_clients(self) -> bool:
        return names_clients(self.source, self._layout)

    @property
    def _layout(self) -> Layout:
        return Layout(
            self.label_column,
            self.client_column,
            self.ignore_columns,
            self.decimal,
            self.test_share,
        )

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

    def __init__(self, settings: Labelled, torch_device: torch.device) -> None:
        dataset, downsample = settings.read(), settings.downsample
        self.dealer = Dealer(dataset.y_train, settings.validation_size, dataset.clients_train)
        self.clients, self.test_clients = (
            None if owner is None else Clients(owner, rows, len(dataset.clients))
            for owner, rows in [
                (dataset.clients_train, self.dealer.kept),
                (dataset.clients_test, np.arange(len(dataset.y_test))),
            ]
        )
        center, spread = standard_scale(dataset.x_train, settings.standardize)
        channels, *sides = dataset.x_train.shape[1:]
        if sides and downsample > min(sides):
            raise ValueError(f"data.downsample ({downsample}) exceeds the side of an image")
        self.input_shape = (channels, *(side // downsample for side in sides))
        self.num_outputs = len(dataset.classes)

        def batch(samples: np.ndarray, labels: np.ndarray) -> Batch:
            inputs = torch.tensor(samples) / (WHITE if samples.dtype == np.uint8 else 1)
            inputs = (
                avg_pool2d(inputs, downsample).flatten(1) if sides else (inputs - center) / spread
            )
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
    def train_inputs(self) -> Tensor | None:
        return self.train.inputs

    def deal(self, partition: Partition, num_devices: int, random: Random) -> Tree:
        if not (partition.by_client and self.clients):
            return self.dealer(partition, num_devices, random)
        width = self.num_rows(partition, num_devices)
        return deal_clients(self.clients, self.test_clients, width, num_devices, random)

    def num_rows(self, partition: Partition, num_devices: int) -> int:
        if partition.by_client and self.clients:
            largest = int(self.clients.count.max())
            return min(partition.samples_per_device or largest, largest)
        if partition.names_rows:
            raise ValueError("privacy.per_sample needs a built-in partition, whose size it knows")
        return partition.max_samples

    def num_samples(self, device_data: Tree) -> Tensor | None:
        return device_data.count

    def num_clients(self, partition: Partition) -> int | None:
        return len(self.clients.count) if partition.by_client and self.clients else None

    def implied_settings(self, partition: Partition, num_devices: int) -> dict[str, int | None]:
        if partition.by_client:
            return {}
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

    def draw_poisson(
        self, device_data: Tree, random: Random, num_devices: int, num_steps: int, mean_size: int
    ) -> Batch:
        rows = device_data.rows[:, :num_devices].sort().values[:, :, None]
        # A row that is listed twice must not be drawn more often.
        is_repeat = pad(rows.diff() == 0, (1, 0))
        size, width = padded_size(mean_size), rows.shape[-1]
        draws = random.uniform("poisson batch", num_devices, num_steps, width)
        draws = pad(draws.masked_fill_(is_repeat, torch.inf), (0, size), value=torch.inf)
        draws, place = draws.topk(size, largest=False)
        batch = self._rows(rows.take_along_dim(place % width, -1).flatten(2))
        is_drawn = (draws < mean_size / width).flatten(2)[..., None]
        return Batch(batch.inputs, batch.targets * is_drawn)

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
        results = self.score(objective, weights, self.test)
        if device_data.test_rows is None:
            return results
        return results | {"local_accuracy": self._local_accuracy(device_data, objective, weights)}

    def _local_accuracy(self, shares: Shares, objective: Objective, weights: Tensor) -> Tensor:
        """On each device's own test samples. One that has none gets the others' mean."""
        assert shares.test_rows is not None
        assert shares.test_count is not None
        rows, count = (
            each[:, : weights.shape[1]] for each in (shares.test_rows, shares.test_count)
        )
        labels = self.test.targets.argmax(-1)
        is_right = [
            objective.outputs(weights, self.test.inputs[each]).argmax(-1) == labels[each]
            for each in rows.split(_TEST_CHUNK, -1)
        ]
        is_own = torch.arange(rows.shape[-1], device=rows.device) < count[..., None]
        accuracy = (torch.cat(is_right, -1) & is_own).sum(-1) / count
        return accuracy.where(count > 0, accuracy.nanmean(-1, keepdim=True).nan_to_num(0))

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
