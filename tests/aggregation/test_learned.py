"""The rule ``learned``: its cues, its guarantee, and what its shipped network does."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm
from rule_bench import random_inbox, run_rule

import cflenv
from cflenv.aggregation.cues import CUES
from cflenv.aggregation.learned import INPUTS, save_rule
from cflenv.common.perceptron import Perceptron
from cflenv.experiments import evaluate
from cflenv.simulation.local_data import DrawnLocalData


def cosine(first, second):
    return np.vdot(first, second) / max(norm(first) * norm(second), 1e-30)


def centered(outputs):
    return outputs - outputs.mean(0) - outputs.mean(1, keepdims=True) + outputs.mean()


@pytest.mark.usefixtures("both_forms")
def test_cues_follow_their_definitions():
    rule = {"kind": "learned", "radius": 1e3}
    env = cflenv.batched_env({"aggregation": rule, "learner.kind": "sgd", "attack.kind": "none"})
    env.reset(0)
    state = env.world
    env.step(torch.ones(1, 8, 6))
    exchange, devices = env.evidence.exchanges[0], env.simulation.devices
    data = DrawnLocalData(devices, state.device_data, state.random, "screening")
    messages, valid = exchange.received.messages(), exchange.received.valid[0].numpy()
    proposed, after, before = (
        data.outputs(each)[0].numpy()
        for each in (messages, exchange.own[:, :, None], state.update.start[:, :, None])
    )
    for device, slot in np.argwhere(valid):
        own, start = exchange.own[0, device].numpy(), state.update.start[0, device].numpy()
        offsets, update = messages[0, device].numpy() - own, own - start
        offset, targets = offsets[slot], data.targets[0, device].numpy()
        others = [cosine(offset, offsets[s]) for s in np.flatnonzero(valid[device]) if s != slot]
        idle = abs(update) < 0.05 * np.sqrt(np.mean(update**2))
        change, advance = (proposed[device, slot] - each[device, 0] for each in (after, before))
        lacking = 1.0 * (targets.sum(0) == 0)
        expected = {
            "distance": (norm(offset) - 2 * norm(update)) / (norm(offset) + 2 * norm(update)),
            "idle share": norm(offset[idle]) / norm(offset),
            "offset · weights": cosine(offset, own),
            "advance · update": cosine(offset + update, update),
            "advance · weights": cosine(offset + update, own),
            "likeness": max([0, *others]),
            "agreement": sum(others) / (len(others) + 1),
            "advance · targets": cosine(centered(advance), centered(targets)),
            "offset · contrasts": cosine(centered(change), centered(after[device, 0])),
            "offset · lacking classes": cosine(
                change.mean(0) - change.mean(), lacking - lacking.mean()
            ),
            "lacking share": lacking.mean(),
        }
        found = {name: exchange.outcome.memory[name][0, device, slot].item() for name in expected}
        assert found == pytest.approx(expected, abs=2e-3)
        assert exchange.outcome.memory["usual distance"][0, device, slot] == found["distance"]


def test_cues_do_not_depend_on_the_order_of_the_slots():
    own, inbox = random_inbox(0)
    flipped = type(inbox)(inbox.pool, *(each.flip(-1) for each in [*vars(inbox).values()][1:]))
    first, second = (run_rule({"kind": "learned"}, own, each).memory for each in (inbox, flipped))
    for name in CUES:
        torch.testing.assert_close(first[name][inbox.valid], second[name].flip(-1)[inbox.valid])


@settings(max_examples=15)
@given(seed=st.integers(0, 10**6), scale=st.sampled_from([0.1, 10, 1e37]), far=st.floats(1, 1e15))
def test_no_network_and_no_sender_moves_a_device_past_the_radius(
    tmp_path_factory, seed, scale, far
):
    folder, generator = tmp_path_factory.mktemp("rule"), torch.Generator().manual_seed(seed)
    layer = scale * torch.randn(len(INPUTS) + 1, 1, generator=generator)
    save_rule(Perceptron((layer,)), folder, {})
    own, inbox = random_inbox(seed, dtype=torch.float32)
    inbox.pool[:, ::2] *= far
    table = {"kind": "learned", "weights": folder, "radius": 0.7, "max_weight": 50}
    model = run_rule(table, own, inbox, start=0.9 * own).model
    assert ((model - own).norm(dim=-1) <= 1.001 * 0.07 * own.norm(dim=-1)).all()


def test_without_caution_it_is_the_mean_and_with_all_of_it_no_rule():
    own, inbox = random_inbox(0)
    table = {"kind": "learned", "radius": 1e3, "max_weight": 1}
    trusting, wary = (run_rule(table | {"caution": c}, own, inbox).model for c in (-100, 100))
    torch.testing.assert_close(trusting, run_rule({"kind": "mean"}, own, inbox).model)
    assert torch.equal(wary, own)


def test_the_shipped_network_collaborates_and_withstands_attacks():
    def result(rule, attack, column="accuracy", **overrides):
        parts = {"aggregation.kind": rule, "attack.kind": attack, "privacy.kind": "none"}
        scenario = cflenv.load_scenario(parts | {"num_rounds": 30} | overrides)
        return evaluate("nearest", scenario, range(2))[column].mean()

    shards = {"partition.kind": "shards"}
    assert result("learned", "none", **shards) > result("mean", "none", **shards) - 0.03
    assert result("learned", "alie") > result("oracle", "alie") - 0.03 > result("mean", "alie")
    success = [result(rule, "backdoor", "backdoor_success") for rule in ("learned", "mean")]
    assert success[0] < 0.3 < 0.8 < success[1]


def test_a_folder_without_a_network_is_refused(tmp_path):
    with pytest.raises(cflenv.ScenarioError, match=r"not a folder with rule\.json"):
        cflenv.load_scenario({"aggregation": {"kind": "learned", "weights": tmp_path}})
