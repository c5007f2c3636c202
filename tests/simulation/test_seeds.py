import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenarios import tiny
from scipy import stats

import cflenv
from cflenv import kernels
from cflenv.common.randomness import Random, episode_key


def trajectory(env, network, action):
    steps = [env.step(torch.full((env.num_networks, 8, 6), action)) for _ in range(2)]
    return [
        ({key: value[network] for key, value in s.observations.items()}, s.rewards[network])
        for s in steps
    ]


@pytest.mark.parametrize("links", ["threshold", "top_half", "clusters"])
def test_a_seed_gives_the_same_network_alone_in_a_batch_and_after_a_masked_reset(links):
    scenario = tiny({"links.kind": links})
    alone, batch, masked = (cflenv.batched_env(scenario, size) for size in (1, 3, 2))
    alone.reset(5), batch.reset([9, 2, 5]), masked.reset([0, 5])
    expected = trajectory(alone, 0, 1.0)
    torch.testing.assert_close(trajectory(batch, 2, 1.0), expected)

    trajectory(masked, 1, 1.0)
    masked.reset([5, None], mask=[True, False])
    twin = cflenv.batched_env(scenario, 1)
    twin.reset(5), trajectory(twin, 0, 1.0), trajectory(twin, 0, 1.0)
    torch.testing.assert_close(trajectory(masked, 0, 1.0), expected)
    torch.testing.assert_close(masked.world.update.message[1], twin.world.update.message[0])
    assert masked.finished.tolist() == [False, True]


def test_every_policy_meets_the_same_places_fading_and_data():
    eager, shy = cflenv.batched_env(tiny()), cflenv.batched_env(tiny())
    eager.reset(1), shy.reset(1)
    for (one, _), (other, _) in zip(
        trajectory(eager, 0, 1.0), trajectory(shy, 0, -1.0), strict=True
    ):
        for key in ("position", "gain", "neighbor_id"):
            assert torch.equal(one[key], other[key])
        assert not torch.equal(one["loss"], other["loss"])
    assert torch.equal(eager.world.update.batch.inputs, shy.world.update.batch.inputs)


def test_global_random_state_is_untouched():
    def snapshot():
        return torch.get_rng_state().tolist(), str(np.random.get_state()), random.getstate()  # noqa: NPY002

    before = snapshot()
    env = cflenv.batched_env(tiny())
    env.reset(), trajectory(env, 0, 1.0)
    assert snapshot() == before


@given(st.integers(0, 2**70), st.integers(0, 10**6))
def test_evaluation_keys_are_never_training_keys(seed, episode):
    assert episode_key(seed, episode) % 2 == 0
    assert episode_key(seed, episode, evaluation=True) % 2 == 1


def test_draws_are_uniform_normal_and_independent():
    source = Random(torch.tensor([0, 1]), torch.tensor([0, 0]))
    draws = torch.cat(
        [
            source.uniform("a", 20_000),
            source.uniform("b", 20_000),
            source.at_round(1).uniform("a", 20_000),
        ]
    )
    assert stats.kstest(draws.flatten(), "uniform").pvalue > 0.01
    assert stats.kstest(source.normal("a", 20_000).flatten(), "norm").pvalue > 0.01
    shifted = torch.cat([draws[:, 1:], draws[:1, :-1]])
    assert (torch.corrcoef(shifted) - torch.eye(7)).abs().max() < 0.03  # 4 standard errors


@given(st.integers(0, 2**63 - 1), st.integers(0, 10**6), st.integers(0, 2**40))
def test_the_hash_kernel_matches_its_torch_form(key, round, counter):
    key, round, counters = torch.tensor([key]), torch.tensor([round]), torch.tensor([[counter, 0]])
    compiled = Random(key, round).uniform_at("a", counters)
    with kernels.disabled():
        assert torch.equal(compiled, Random(key, round).uniform_at("a", counters))
