"""How a labelled data set is shared out among devices."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from cflenv.common.bounds import Count, Positive
from cflenv.common.settings import Part

Indices = NDArray[np.int64]

_USUAL_SAMPLES = 500
# With this many times the rows that devices want of it on average, a class seldom runs out.
_AMPLE = 1.5


class Partition(Part):
    """Says which rows of the training set each device holds."""

    samples_per_device: Count | None = None
    """How many samples each device holds, with repeats if there are too few. Unset: 500, or the
    device's own share of a smaller data set. Under ``given`` it is the most, and unset all."""

    by_client: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _unset_means_default(cls, given: Any) -> Any:
        # A change of kind hands the setting on, and the new kind may have a default of its own.
        if isinstance(given, Mapping) and given.get("samples_per_device") is None:
            return {key: value for key, value in given.items() if key != "samples_per_device"}
        return given

    @abstractmethod
    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        """Row numbers of ``x_train``, ``[devices, samples]``; honest devices come first.

        ``labels`` is the class number of each row. Where ``samples_per_device`` is unset, a
        simulation fills it in with a number for which there are enough rows.
        """

    @property
    def max_samples(self) -> int:
        return self.samples_per_device or _USUAL_SAMPLES

    @property
    def names_rows(self) -> bool:
        """Whether it matters which rows a device gets. The kinds here mind only their classes."""
        return type(self).__call__.__module__ != __name__

    def has_enough(self, labels: Indices, num_devices: int) -> bool:
        """Whether every device gets ``max_samples``, even if that is not asked for."""
        sizes = np.unique(labels, return_counts=True)[1]
        return bool(sizes.min() >= self.max_samples * max(1, _AMPLE * num_devices / len(sizes)))

    def _deal(self, labels: Indices, wanted: Indices, generator: np.random.Generator) -> Indices:
        """A row of the wanted class for each entry of ``[devices, samples]``."""
        may_repeat = self.samples_per_device is not None or self.has_enough(labels, len(wanted))
        rows = np.full(wanted.shape, -1)
        for label in np.unique(wanted):
            places = np.flatnonzero(wanted == label)
            stock = generator.permutation(np.flatnonzero(labels == label))
            if len(stock) < len(places) and not may_repeat:
                places = generator.choice(places, len(stock), replace=False)
            rows.flat[places] = np.resize(stock, len(places))
        return _fill([own[own >= 0] for own in rows], wanted.shape[1])


class Iid(Partition):
    """Uniformly at random."""

    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        rows, shape = generator.permutation(len(labels)), (num_devices, self.max_samples)
        if self.samples_per_device is None and not self.has_enough(labels, num_devices):
            return _fill(np.array_split(rows, num_devices), self.max_samples)
        return np.resize(rows, shape)

    def has_enough(self, labels: Indices, num_devices: int) -> bool:
        return len(labels) >= num_devices * self.max_samples


class Dirichlet(Partition):
    """Each device draws its class shares from a symmetric Dirichlet distribution."""

    per_network = ("partition.alpha",)

    alpha: Positive = 0.5
    """The concentration per class. Smaller is less even."""

    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        classes = np.unique(labels)
        shares = generator.dirichlet(np.full(len(classes), self.alpha), num_devices)
        counts = generator.multinomial(self.max_samples, shares)
        wanted = np.repeat(np.tile(classes, num_devices), counts.ravel())
        return self._deal(labels, wanted.reshape(num_devices, -1), generator)


class Shards(Partition):
    """Each device holds a few shards, each of one class. Classes are dealt out in turn."""

    per_network = ("partition.shards_per_device",)

    shards_per_device: Annotated[int, Field(gt=0, le=10_000)] = 2
    """Also the most classes that a device can have."""

    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        classes = generator.permutation(np.unique(labels))
        shard_class = generator.permutation(
            np.resize(classes, num_devices * self.shards_per_device)
        )
        shard = np.arange(self.max_samples) % self.shards_per_device
        return self._deal(labels, shard_class.reshape(num_devices, -1)[:, shard], generator)


class Given(Partition):
    """Each device is one of the data's own clients, drawn anew for each episode.

    It is the default for data that names its clients.
    """

    by_client: ClassVar[bool] = True

    def __call__(
        self, labels: Indices, num_devices: int, generator: np.random.Generator
    ) -> Indices:
        raise ValueError('partition.kind = "given" needs data that names each sample\'s client')


def _fill(shares: list[Indices], width: int) -> Indices:
    """One table, in which a device with too few rows lists its own again.

    A device with none takes one from the richest, or shares one if nobody has two.
    """
    sizes = np.array([len(share) for share in shares])
    dealt = np.concatenate(shares)
    for device in np.flatnonzero(sizes == 0):
        richest = sizes.argmax()
        if sizes[richest] > 1:
            shares[richest], shares[device] = np.split(shares[richest], [-1])
            sizes[richest] -= 1
        else:
            shares[device] = dealt[[device % len(dealt)]]
    return np.stack([np.resize(share, width) for share in shares])
