"""Each sample's only feature is its row number, so a batch shows which rows it came from."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from network_helpers import random_for

import cflenv
from cflenv.learning.partitions import Dirichlet, Iid, Shards


def numbered(labels):
    rows = np.arange(len(labels), dtype=float)[:, None]
    return cflenv.Dataset(rows, labels, rows, labels)


def task_of(labels, validation_size=None):
    data = cflenv.Scenario().data.model_copy(
        update={
            "source": numbered(labels),
            "validation_size": validation_size,
            "standardize": False,
        }
    )
    return data.load(torch.device("cpu"))


def drawn(task, shares, num_devices, size=4000):
    """The rows that each device of each network trains on, as often as they are drawn."""
    random = random_for(len(shares.rows))
    return task.draw(shares, random, "batch", num_devices, size).inputs[..., 0].long().numpy()


class RowsScored:
    """Stands in for an objective, to show the rows that a loss is taken on."""

    def loss(self, weights, batch):
        return batch.inputs[..., 0].long().numpy()


def validated(task, shares):
    rows = task.validation_loss(shares, RowsScored(), None, None)
    return np.broadcast_to(rows, (len(shares.rows), 1, rows.shape[-1]))[:, 0]


@pytest.fixture
def own_partition(monkeypatch):
    """Makes a function into a user's kind, which is forgotten after the test."""
    monkeypatch.setattr(cflenv.Partition, "kinds", dict(cflenv.Partition.kinds))

    def make(function):
        class Own(cflenv.Partition):
            def __call__(self, labels, num_devices, generator):
                return function(self, labels, num_devices, generator)

        return Own()

    return make


def test_a_custom_partition_sees_and_names_the_users_rows(own_partition):
    labels, seen = np.random.default_rng(0).integers(4, size=1000), []

    def blocks(partition, given, num_devices, generator):
        seen.append(given.copy())
        given.sort()
        return np.arange(num_devices * 20).reshape(num_devices, 20)

    settings = {"data.source": numbered(labels), "partition": own_partition(blocks)}
    settings["data.standardize"] = False
    env = cflenv.batched_env(cflenv.load_scenario("small", settings | {"privacy.kind": "none"}), 2)
    env.reset(0)
    assert [each.tolist() for each in seen] == [labels.tolist()] * 2
    batch = env.simulation.devices.task.draw(env.world.device_data, random_for(2), "any", 12, 400)
    rows = batch.inputs[..., 0].long().numpy()
    assert np.array_equal(batch.targets.argmax(-1), labels[rows])
    for device in range(12):
        assert set(rows[1, device]) == set(range(20 * device, 20 * device + 20))


@pytest.mark.parametrize("per_device", [1, 30, 48, 50])
def test_validation_takes_named_rows_only_when_free_ones_run_out(own_partition, per_device):
    labels = np.repeat(np.arange(4), 50)
    named = 50 * np.arange(4)[:, None] + np.arange(per_device)
    task = task_of(labels)
    shares = task.deal(own_partition(lambda *_: named), 4, random_for(2))
    for rows, validation in zip(drawn(task, shares, 4), validated(task, shares), strict=True):
        assert np.bincount(labels[np.unique(validation)]).tolist() == [10] * 4
        for own, asked in zip(rows, named, strict=True):
            assert set(own) == set(asked) - set(validation)
            assert len(set(own)) == min(per_device, 40)


def test_a_custom_partition_is_told_a_count_that_there_are_rows_for(own_partition):
    def in_order(partition, labels, num_devices, generator):
        return np.arange(num_devices * partition.samples_per_device).reshape(num_devices, -1)

    shares = task_of(np.arange(350) % 2).deal(own_partition(in_order), 12, random_for(1))
    assert shares.rows.shape == (1, 12, 350 // 12)


@pytest.mark.parametrize(
    ("named", "message"),
    [
        ([[0], [1]], r"each of 3 devices.*shape \(2, 1\)"),
        ([0, 1, 2], r"shape \(3,\)"),
        ([[0], [1], [2, 3]], "the same number of rows"),
        ([[0.0], [1.0], [2.0]], "integers, but gave float64"),
        ([[True], [False], [True]], "integers, but gave bool"),
        ([[0], [-1], [2]], "device 1 row -1"),
        ([[0], [1], [40]], "device 2 row 40, but the training set has rows 0 to 39"),
    ],
)
def test_a_custom_partitions_result_is_checked(own_partition, named, message):
    with pytest.raises(ValueError, match=f"the partition 'own' .*{message}"):
        task_of(np.arange(40) % 2).deal(own_partition(lambda *_: named), 3, random_for(1))


@pytest.mark.parametrize("partition", [Iid(), Dirichlet(), Shards()])
def test_350_rows_are_shared_out_and_drawn_evenly(partition):
    task = task_of(np.arange(350) % 10)
    rows = drawn(task, task.deal(partition, 12, random_for(1)), 12)[0]
    counts = [np.unique(own, return_counts=True)[1] for own in rows]
    assert sum(map(len, counts)) == len(np.unique(rows)) == 350 - 70
    for each in counts:
        assert np.abs(each - each.mean()).max() < 5 * each.mean() ** 0.5


@given(
    st.lists(st.integers(1, 60), min_size=2, max_size=6).filter(lambda sizes: max(sizes) > 1),
    st.sampled_from([Iid(), Dirichlet(alpha=0.05), Dirichlet(), Shards()]),
    st.integers(1, 12),
)
def test_no_row_is_used_twice_and_no_class_is_swallowed(class_sizes, partition, num_devices):
    labels = np.random.default_rng(0).permutation(np.arange(len(class_sizes)).repeat(class_sizes))
    task = task_of(labels)
    shares = task.deal(partition, num_devices, random_for(1))
    held = [set(own) for own in drawn(task, shares, num_devices, 500)[0]]
    validation, trained = validated(task, shares)[0], set().union(*held)
    assert not trained & set(validation)
    assert sum(map(len, held)) == max(len(trained), num_devices)
    taken = np.bincount(labels[validation], minlength=len(class_sizes))
    for num_taken, size in zip(taken, class_sizes, strict=True):
        assert (size > 1) <= num_taken <= min(max(size / 5, 1), size - 1)


def test_each_of_more_than_100_classes_is_validated_on():
    task = task_of(np.arange(1500) % 150)
    assert task.validation.targets.sum(0).tolist() == [1] * 150


def test_a_count_that_is_asked_for_is_met_with_repeats():
    task = task_of(np.arange(50) % 2, validation_size=20)
    shares = task.deal(Iid(samples_per_device=30), 3, random_for(1))
    left = set(range(50)) - set(validated(task, shares)[0])
    assert len(left) == 30
    assert [set(own) for own in drawn(task, shares, 3)[0]] == [left] * 3
