"""How a labelled data set is shared out among devices."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from cflenv.common.bounds import (
    Count,
    Positive,
)
from cflenv.common.settings import Part

Indices = NDArray[np.int64]


class Partition(Part):
    """Gives every device the same number of samples.

    No two devices share a sample until a class runs out; it is then dealt again from its start.
    """

    samples_per_device: Count = 500
    """How many samples each device holds."""

    @abstractmethod
    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        """Indices into ``labels``, ``[devices, samples_per_device]``."""


class Iid(Partition):
    """Uniformly at random."""

    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        return np.resize(generator.permutation(len(labels)), (num_devices, self.samples_per_device))


class Dirichlet(Partition):
    """Each device draws its class shares from a symmetric Dirichlet distribution."""

    alpha: Positive = 0.5
    """The concentration per class. Smaller is less even."""

    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        classes = np.unique(labels)
        shares = generator.dirichlet(np.full(len(classes), self.alpha), num_devices)
        counts = generator.multinomial(self.samples_per_device, shares)
        wanted = np.repeat(np.tile(classes, num_devices), counts.ravel())
        return _deal(labels, wanted.reshape(num_devices, -1), generator)


class Shards(Partition):
    """Each device holds a few equal shards, each of one class. Classes are dealt out in turn."""

    shards_per_device: Annotated[int, Field(gt=0, le=10_000)] = 2
    """Also the most classes that a device can have."""

    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        classes = generator.permutation(np.unique(labels))
        shard_class = generator.permutation(
            np.resize(classes, num_devices * self.shards_per_device)
        )
        shard = np.arange(self.samples_per_device) % self.shards_per_device
        return _deal(labels, shard_class.reshape(num_devices, -1)[:, shard], generator)


def _deal(labels: Indices, wanted: Indices, generator: np.random.Generator) -> Indices:
    """A sample of the wanted class for each entry."""
    samples = np.empty(wanted.shape, np.int64)
    for label in np.unique(wanted):
        places = wanted == label
        stock = generator.permutation(np.flatnonzero(labels == label))
        samples[places] = np.resize(stock, places.sum())
    return samples
