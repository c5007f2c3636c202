"""The rule ``guarded``: its definition, its bound, and what it does in an episode."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm
from rule_bench import random_inbox, run_rule

import cflenv
from cflenv.experiments import evaluate
from cflenv.learning.task import Task
from cflenv.simulation.local_data import DrawnLocalData


def experiment(seed):
    own, inbox = random_inbox(seed)
    generator = torch.Generator().manual_seed(seed + 1)
    start, best = torch.randn(2, *own.shape, generator=generator, dtype=own.dtype)
    memory = {
        "progress": 0.2 * torch.rand(inbox.row.shape, generator=generator).double() - 0.15,
        "num_heard": torch.randint(25, inbox.row.shape, generator=generator).double(),
    }
    table = {"kind": "guarded", "radius": 0.8, "fading_radii": 1.2, "max_weight": 2}
    outcome = run_rule(table, own, inbox, start=start, best=best, memory=memory)
    return own, inbox, start, best, memory, outcome


@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_guarded_follows_its_definition(seed):
    owns, inbox, starts, bests, memory, outcome = experiment(seed)
    for device in np.ndindex(owns.shape[:2]):
        own, start, best = owns[device].numpy(), starts[device].numpy(), bests[device].numpy()
        points, weights = [own], [1]
        for slot in [(*device, slot) for slot in np.flatnonzero(inbox.valid[device])]:
            offset = inbox.pool[device[0], inbox.row[slot]].numpy() - own
            radii = norm(offset) / (0.8 * norm(own - start))
            offset /= max(radii, 1)
            heard = memory["num_heard"][slot].item()
            record = memory["progress"][slot].item() if heard else -0.16
            record += (np.corrcoef(own + offset - start, best)[0, 1] - record) / min(heard + 5, 20)
            assert outcome.memory["progress"][slot] == pytest.approx(record)
            # Where the squared error is lowest on the line from the own model to the message.
            lowest = (best - own) @ offset / (offset @ offset)
            points.append(own + offset)
            factors = np.clip([(record + 0.11) / 0.08, 2 * lowest, 1.2 / radii], 0, 1)
            weights.append(2 * factors.prod())
        np.testing.assert_allclose(outcome.model[device], np.average(points, 0, weights), atol=1e-9)


@given(st.integers(0, 10**6))
def test_no_number_of_senders_moves_a_device_past_the_radius(seed):
    own, _, start, _, _, outcome = experiment(seed)
    assert ((outcome.model - own).norm(dim=-1) <= 0.8 * (own - start).norm(dim=-1)).all()


def test_the_local_data_evens_out_the_classes_that_a_device_has():
    env = cflenv.batched_env("small", 2)
    env.reset(0)
    data = DrawnLocalData(env.simulation.devices, env.world.device_data, env.world.random, "test")
    held = env.simulation.devices.task.samples.targets[env.world.device_data.rows[:, :8]].sum(-2)
    for has, counts in zip(held.flatten(0, 1), data.targets.sum(-2).flatten(0, 1), strict=True):
        assert not counts[has == 0].any()
        assert counts[has > 30].min() >= counts.max() - 1


def test_guarded_collaborates_on_shards_and_only_by_its_leniency():
    def accuracy(**rule):
        shards = {"partition.kind": "shards", "attack.kind": "none", "privacy.kind": "none"}
        scenario = cflenv.load_scenario(shards | {"aggregation": rule, "num_rounds": 40})
        return evaluate("nearest", scenario, range(2))["accuracy"].mean()

    mean = accuracy(kind="mean")
    assert accuracy(kind="guarded") > mean - 0.04
    assert accuracy(kind="guarded", leniency=0) < mean - 0.1


def test_picking_before_the_look_up_gives_the_samples_of_the_whole_draw():
    env = cflenv.batched_env("small", 2)
    env.reset(0)
    task = env.simulation.devices.task
    draw = env.world.device_data, env.world.random, "test", 8, 20, lambda y: y[..., 0].argsort()
    quick, plain = task.draw_some(*draw), Task.draw_some(task, *draw)
    assert torch.equal(quick.inputs, plain.inputs)
    assert torch.equal(quick.targets, plain.targets)


def test_guarded_learns_where_averaging_fails_and_the_adaptive_attack_gets_through():
    def accuracy(rule, attack):
        overrides = {"aggregation.kind": rule, "attack.kind": attack, "privacy.kind": "none"}
        scenario = cflenv.load_scenario("small", {**overrides, "num_rounds": 60})
        return evaluate("nearest", scenario, range(2))["accuracy"].mean()

    guarded = accuracy("guarded", "ipm")
    assert guarded > accuracy("mean", "ipm") + 0.15
    assert guarded > accuracy("oracle", "ipm") - 0.06
    assert guarded > accuracy("guarded", "adaptive") + 0.03
