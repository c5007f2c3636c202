"""Dividing the rows of a training set between the devices and the validation set."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.learning.clients import Clients
from cflenv.learning.partitions import Indices, Partition

USUAL_VALIDATION_SIZE = 100
_ROWS_PER_VALIDATION_ROW = 5


@dataclass(frozen=True)
class Shares:
    """Who holds what in an episode, as row numbers of the user's training set."""

    rows: Tensor  # [networks, devices, samples]
    count: Tensor  # [networks, devices], how many of the first entries the device holds
    validation: Tensor | None  # [networks, 1, samples]; None for the usual rows
    test_rows: Tensor | None = (
        None  # like the first two, of the test set, if clients have their own
    )
    test_count: Tensor | None = None


class Dealer:
    """Keeps the rows that devices train on apart from those that rewards are taken on.

    ``held_out`` is the usual validation set, and ``kept`` the rest. A partition that names rows
    chooses first, and the validation set is then made from what it leaves.
    """

    def __init__(
        self, labels: Indices, validation_size: int | None, owner: Indices | None = None
    ) -> None:
        self.labels = labels
        place = _place_in_class(labels) if owner is None else _place_across_clients(labels, owner)
        self._in_turn = in_turn = np.lexsort((labels, place))
        if validation_size is None:
            sizes = np.bincount(labels)
            spare = np.maximum(sizes // _ROWS_PER_VALIDATION_ROW, sizes > 1)
            size = max(USUAL_VALIDATION_SIZE, len(sizes))
            self.held_out = in_turn[(place < spare[labels])[in_turn]][:size]
            if not len(self.held_out):
                raise ValueError("no class has a second training sample to validate on")
        elif validation_size < len(labels):
            self.held_out = in_turn[:validation_size]
        else:
            raise ValueError(
                f"data.validation_size ({validation_size}) leaves none of the "
                f"{len(labels)} training samples to train on"
            )
        if owner is not None:
            self.held_out = np.setdiff1d(self.held_out, np.unique(owner, return_index=True)[1])
        self.kept = in_turn[~np.isin(in_turn, self.held_out)]

    def __call__(self, partition: Partition, num_devices: int, random: Random) -> Shares:
        deal = self._deal_named if partition.names_rows else self._deal_kept
        rows, count, validation = zip(
            *(deal(partition, num_devices, each) for each in random.generators("partition")),
            strict=True,
        )
        if len(widths := {each.shape[1] for each in rows}) > 1:
            raise ValueError(
                f"the partition {partition.kind!r} must give devices as many rows in every "
                f"episode, but gave {min(widths)} and {max(widths)}"
            )

        def stack(arrays: tuple[Indices, ...]) -> Tensor:
            return torch.tensor(np.stack(arrays), device=random.key.device)

        own_validation = stack(validation)[:, None] if partition.names_rows else None
        return Shares(stack(rows), stack(count), own_validation)

    def implied_samples(self, partition: Partition, num_devices: int) -> int | None:
        """The ``samples_per_device`` that deals the same rows as leaving it unset, if any does."""
        if partition.names_rows:
            return min(partition.max_samples, max(len(self.labels) // num_devices, 1))
        has_enough = partition.has_enough(self.labels[self.kept], num_devices)
        return partition.max_samples if has_enough else None

    def implied_validation_size(self) -> int | None:
        """The ``validation_size`` that holds these very rows out, if any does."""
        size = len(self.held_out)
        return size if np.array_equal(self.held_out, self._in_turn[:size]) else None

    def _deal_kept(
        self, partition: Partition, num_devices: int, generator: np.random.Generator
    ) -> tuple[Indices, Indices, Indices]:
        rows = self.kept[partition(self.labels[self.kept], num_devices, generator)]
        count = np.full(num_devices, rows.shape[1])
        if partition.samples_per_device is None:
            # A short share is listed again to fill the table; all its rows are equally likely.
            count = 1 + np.count_nonzero(np.diff(np.sort(rows)), axis=1)
        return rows, count, self.held_out

    def _deal_named(
        self, partition: Partition, num_devices: int, generator: np.random.Generator
    ) -> tuple[Indices, Indices, Indices]:
        if partition.samples_per_device is None:
            share = self.implied_samples(partition, num_devices)
            partition = partition.model_copy(update={"samples_per_device": share})
        # A partition may well sort or shuffle its labels in place.
        named = partition(self.labels.copy(), num_devices, generator)
        try:
            rows = _checked(named, num_devices, len(self.labels))
            validation = self._validation_beside(rows, generator)
        except ValueError as error:
            raise ValueError(f"the partition {partition.kind!r} {error}") from None
        lost = np.isin(rows, validation)
        rows = np.take_along_axis(rows, lost.argsort(axis=1, kind="stable"), 1)
        return rows, (~lost).sum(1), validation

    def _validation_beside(self, rows: Indices, generator: np.random.Generator) -> Indices:
        """As many rows of each class as usual: free ones, and held ones only if those run out.

        Free rows of another class will not do, or rewards would miss what the devices learn.
        """
        is_held = np.zeros(len(self.labels), bool)
        is_held[rows] = True
        is_vital = np.zeros_like(is_held)  # Every device keeps a row.
        is_vital[rows[:, 0]] = True
        chance = is_held * generator.random(len(is_held))
        order = np.lexsort((chance, is_held))
        order = order[~is_vital[order]]
        if len(order) < len(self.held_out):
            raise ValueError(
                f"leaves {len(order)} rows to validate on, but data.validation_size is "
                f"{len(self.held_out)}"
            )
        quota = np.bincount(self.labels[self.held_out], minlength=self.labels.max() + 1)
        is_extra = _place_in_class(self.labels[order]) >= quota[self.labels[order]]
        return order[is_extra.argsort(kind="stable")[: len(self.held_out)]]


def deal_clients(
    train: Clients, test: Clients | None, width: int, num_devices: int, random: Random
) -> Shares:
    """Honest devices come first. Attackers for whom no client is left get a copy of one."""
    chosen = np.stack(
        [
            np.resize(each.permutation(len(train.count)), num_devices)
            for each in random.generators("partition")
        ]
    )
    tables = [train.rows(chosen, width), train.count[chosen].clip(max=width)]
    if test is not None:
        tables += [test.rows(chosen, int(test.count.max(initial=1))), test.count[chosen]]
    rows, count, *tested = (torch.tensor(each, device=random.key.device) for each in tables)
    return Shares(rows, count, None, *tested)


def _place_in_class(labels: Indices) -> Indices:
    """For each row, how many of its class come before it."""
    by_class = np.argsort(labels, kind="stable")
    place = np.empty_like(by_class)
    place[by_class] = np.arange(len(labels)) - np.searchsorted(labels[by_class], labels[by_class])
    return place


def _place_across_clients(labels: Indices, owner: Indices) -> Indices:
    """The same in a fixed random order, as a table that is sorted by client would favor its first.

    Each client's first row, which it keeps, comes last.
    """
    chance = np.random.default_rng(0).random(len(labels))
    chance[np.unique(owner, return_index=True)[1]] += 1
    order = chance.argsort()
    return _place_in_class(labels[order])[order.argsort()]


def _checked(named: Indices, num_devices: int, num_rows: int) -> Indices:
    try:
        rows = np.asarray(named)
    except ValueError:
        raise ValueError("must give every device the same number of rows") from None
    if rows.ndim != 2 or len(rows) != num_devices or not rows.size:
        raise ValueError(
            f"must give rows for each of {num_devices} devices, Byzantine ones included, as "
            f"[devices, samples], but gave shape {rows.shape}"
        )
    if rows.dtype.kind not in "iu":
        raise ValueError(f"must give row numbers as integers, but gave {rows.dtype}")
    if (outside := np.argwhere((rows < 0) | (rows >= num_rows))).size:
        raise ValueError(
            f"gave device {outside[0, 0]} row {rows[tuple(outside[0])]}, but the training set has "
            f"rows 0 to {num_rows - 1}"
        )
    return rows.astype(np.int64)
