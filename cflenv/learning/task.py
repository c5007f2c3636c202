"""What a source of data provides: samples, a loss and metrics."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.tensors import Tree, map_tree
from cflenv.common.types import Batch
from cflenv.learning.objective import Loss, Objective
from cflenv.learning.partitions import Partition

_NO_ROWS = "privacy.per_sample needs data of which each device holds a fixed share"


class Task(Loss):
    """Loaded data. What differs between episodes lives in a ``device_data`` tree, not here."""

    input_shape: tuple[int, ...]
    num_outputs: int
    test: Batch

    @abstractmethod
    def deal(self, partition: Partition, num_devices: int, random: Random) -> Tree:
        """Each device's data for a new episode: tensors ``[networks, devices, ...]``."""

    @abstractmethod
    def draw(
        self, device_data: Tree, random: Random, stream: str, num_devices: int, size: int
    ) -> Batch:
        """A batch of its own data for each of the first ``num_devices`` devices."""

    def draw_some(
        self,
        device_data: Tree,
        random: Random,
        stream: str,
        num_devices: int,
        size: int,
        pick: Callable[[Tensor], Tensor],
    ) -> Batch:
        """The samples of a :meth:`draw` at the places that ``pick`` chooses from its targets."""
        drawn = self.draw(device_data, random, stream, num_devices, size)
        picks = pick(drawn.targets)[..., None]
        return map_tree(lambda samples: samples.take_along_dim(picks, -2), drawn)

    def draw_poisson(
        self, device_data: Tree, random: Random, num_devices: int, num_steps: int, mean_size: int
    ) -> Batch:
        """For each step, each of a device's rows by a chance of ``mean_size`` in :meth:`num_rows`.

        The steps' batches are padded to one size, with samples whose targets are 0.
        """
        raise ValueError(_NO_ROWS)

    def num_rows(self, partition: Partition, num_devices: int) -> int:
        """The most that a device can hold."""
        raise ValueError(_NO_ROWS)

    def num_clients(self, partition: Partition) -> int | None:
        """How many devices can hold data of their own, if that has a limit."""
        return None

    def num_samples(self, device_data: Tree) -> Tensor | None:
        """How many each device holds, ``[networks, devices]``; None if they never run out."""
        return None

    @abstractmethod
    def validation_loss(
        self, device_data: Tree, objective: Objective, weights: Tensor, random: Random
    ) -> Tensor:
        """The loss on data that no device trains on and that is not the test set."""

    def validation_error(
        self, device_data: Tree, objective: Objective, weights: Tensor, random: Random
    ) -> Tensor:
        """From 0 to 1 on the same data, so that one ruined model cannot outweigh all others."""
        loss = self.validation_loss(device_data, objective, weights, random)
        return (loss / (loss + 1)).nan_to_num(1)

    @abstractmethod
    def metrics(
        self, device_data: Tree, objective: Objective, weights: Tensor, random: Random
    ) -> dict[str, Tensor]:
        """Test results per honest device. A metric that does not apply is left out."""

    @property
    def train_inputs(self) -> Tensor | None:
        """``[samples, features]``, if the samples are a fixed, labelled set."""
        return None

    def implied_settings(self, partition: Partition, num_devices: int) -> dict[str, int | None]:
        """For settings that may be unset, the value that gives the same episodes, if any does."""
        return {"partition.samples_per_device": partition.max_samples}

    def advance(
        self, device_data: Tree, objective: Objective, weights: Tensor, random: Random
    ) -> Tree:
        """The devices' data for the next round, given the honest models after this one."""
        return device_data


class Data(Part):
    """The settings of a task."""

    @abstractmethod
    def load(self, torch_device: torch.device) -> Task: ...

    @property
    def has_clients(self) -> bool:
        """Whether the data says who holds each sample."""
        return False

    @property
    def num_scored(self) -> int:
        """How many common samples a model is scored on at once, to estimate memory."""
        return 0

    @property
    def num_adapted_on(self) -> int:
        """How many samples a device's model is adapted on in a test, likewise."""
        return 0
