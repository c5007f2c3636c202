"""Kernels on several threads."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import cflenv
from cflenv.common import kernels
from cflenv.common.primitives import look_up
from cflenv.experiments.timing.stopwatch import threads

TABLE = torch.rand(50, 7, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def small_work_is_split(monkeypatch):
    monkeypatch.setattr(kernels, "_LEAST_VALUES_PER_THREAD", 1)


def looks_up(num_rows):
    index = torch.arange(num_rows) % len(TABLE)
    return torch.equal(look_up(TABLE, index), TABLE[index])


@pytest.mark.parametrize("count", [2, 3])
def test_spans_cover_any_number_of_rows_and_leave_torchs_threads_alone(count):
    kernels._threaded.cache_clear()
    with threads(count):
        assert all(map(looks_up, range(9)))
        assert torch.get_num_threads() == count
    assert kernels._threaded.cache_info().currsize == 1


@pytest.mark.parametrize("rule", ["mean", "median", "krum"])
def test_the_number_of_threads_changes_no_model(rule):
    def models(count):
        with threads(count):
            scenario = cflenv.load_scenario("small", {"aggregation.kind": rule})
            env = cflenv.batched_env(scenario, num_networks=3)
            env.reset(0)
            env.step(torch.linspace(1, -0.2, 6).expand(3, 8, 6))
            return env.world.update.message

    assert torch.equal(models(2), models(1))


def test_several_callers_can_use_kernels_at_once():
    with threads(2), ThreadPoolExecutor(3) as callers:
        assert all(callers.map(looks_up, [5000] * 12))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    with threads(2):
        assert looks_up(8)
        if not (child := os.fork()):
            os._exit(not looks_up(8))
    assert os.waitpid(child, 0)[1] == 0
