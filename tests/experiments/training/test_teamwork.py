"""What the shipped policies are trained with: a budget, a teacher and team credit."""

import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenarios import tiny
from stable_baselines3 import PPO

import cflenv
from cflenv.experiments import evaluate, train
from cflenv.experiments.teamwork import TeamBuffer, TwinEnv
from cflenv.experiments.training.imitation import imitate
from cflenv.policies import GNNPolicy, cost_factors, load_policy, save_policy
from cflenv.policies.budget import affordable
from cflenv.policies.distributions import Requests
from cflenv.policies.players import as_player


def policy_for(scenario, within_budget=True):
    factors = cost_factors(scenario) if within_budget else None
    network = {"layer": "attention", "cost_factors": factors}
    return PPO(GNNPolicy, cflenv.sb3_env(scenario), policy_kwargs=network, seed=0).policy


@given(st.integers(0, 1000), st.integers(1, 7), st.integers(1, 7))
def test_the_affordable_links_are_those_of_a_greedy_loop(seed, k, most):
    merit, coin, power = torch.rand(3, 20, k, generator=torch.Generator().manual_seed(seed))
    wanted, power, factors = coin < 0.7, power - 0.7, [5.0**count / 25 for count in range(most)]
    chosen = affordable(merit, wanted, power, factors)
    for row in range(20):
        taken = []
        for slot in sorted(range(k), key=lambda slot: -merit[row, slot]):
            total = sum(10 ** (4 * power[row, each]) for each in [*taken, slot])
            if wanted[row, slot] and len(taken) < most and total * factors[len(taken)] <= 1:
                taken.append(slot)
        assert chosen[row].nonzero().flatten().tolist() == sorted(taken)


def test_a_greedy_policy_within_its_budget_loses_no_link_even_after_saving(tmp_path):
    scenario, results = tiny({"num_rounds": 10}), {}
    for within_budget in (True, False):
        policy = policy_for(scenario, within_budget)
        policy.action_net.bias.data += 3
        save_policy(policy, tmp_path)
        results[within_budget] = evaluate(load_policy(tmp_path, scenario), scenario, range(4))
    assert results[True]["links"].min() > 1
    assert not results[True]["dropped_links"].any()
    assert results[False]["dropped_links"].min() > 0.5


def test_requests_come_as_often_as_their_stated_probability():
    torch.manual_seed(0)
    rows = torch.tensor([[1.0, -0.5, 0.2, 2.0], [1, 1, 1, 0], [-0.1, -0.1, -0.1, -1]])
    logits, mutual, power = rows[:, None].expand(-1, 20_000, -1)
    requests = Requests(logits, mutual, power, [1.0, 1.0, 1.0])
    actions = requests.sample()
    assert (actions > 0).sum(-1).max() == 2
    assert (actions[:, 3] <= 0).all()
    kinds, counts = actions.unique(dim=0, return_counts=True)
    assert len(kinds) == 8
    stated = Requests(*rows[:, None].expand(-1, 8, -1), [1.0] * 3).log_prob(kinds).exp()
    torch.testing.assert_close(counts / 20_000, stated, atol=0.012, rtol=0)


def test_twins_start_alike_in_every_episode_and_pairs_differ():
    env = TwinEnv(tiny({"num_rounds": 1}), 4)
    env.seed(3)
    first = env.reset()["position"]
    second = env.step(np.ones((32, 6)))[0]["position"]
    for a, b, c, d in (first.reshape(4, -1), second.reshape(4, -1)):
        assert np.array_equal(a, b)
        assert np.array_equal(c, d)
        assert not np.array_equal(a, c)
    assert not np.array_equal(first, second)


def test_team_credit_is_half_the_lead_over_the_twin_and_leaves_the_critics_targets():
    env = cflenv.sb3_env(tiny())
    spaces = env.observation_space, env.action_space
    buffer = TeamBuffer(2, *spaces, n_envs=12, gamma=0.5, gae_lambda=1, num_honest=3)
    rewards = np.random.default_rng(0).random((2, 12), np.float32)
    buffer.rewards[:] = rewards
    buffer.compute_returns_and_advantage(torch.zeros(12), np.zeros(12))
    returns = np.stack([rewards[0] + 0.5 * rewards[1], rewards[1]])
    np.testing.assert_allclose(buffer.returns, returns, rtol=1e-6)
    for step, row in itertools.product(range(2), range(12)):
        ours, twin = (returns[step, 3 * n : 3 * n + 3].sum() for n in (row // 3, row // 3 ^ 1))
        assert buffer.advantages[step, row] == pytest.approx((ours - twin) / 2, abs=1e-5)


def test_compromised_agents_neither_get_nor_give_team_credit(tmp_path):
    scenario = tiny({"attack.links": "policy"})
    model = train(
        scenario, tmp_path, steps=1, num_networks=2, team=True, ppo_settings={"n_steps": 4}
    )
    buffer = model.rollout_buffer
    assert (buffer.honest.reshape(4, 2, 12).sum(-1) == 8).all()
    honest = np.broadcast_to(buffer.honest[0] > 0, (4, 24))
    buffer.reset()
    buffer.rewards[:] = np.where(honest, 1.0, np.arange(24))
    buffer.rewards[-1, np.flatnonzero(honest[0])[0]] += 2
    buffer.compute_returns_and_advantage(torch.zeros(24), np.zeros(24))
    np.testing.assert_allclose(buffer.advantages[-1], np.repeat([1, -1], 12) * honest[0])


@pytest.mark.parametrize("links", ["threshold", "top_half"])
def test_a_pupil_of_the_oracle_shuns_attackers(links):
    scenario = tiny({"num_rounds": 10, "attack.scale": 3.0, "links.kind": links})
    policy = policy_for(scenario, within_budget=links == "threshold")
    imitate(policy, as_player("oracle"), scenario, num_networks=8, seed=0)
    pupil, teacher, blind = (
        evaluate(each, scenario, range(8)).mean(numeric_only=True)
        for each in (policy, "oracle", "random")
    )
    assert pupil["byzantine_links"] < 0.2 * blind["byzantine_links"]
    assert pupil["links"] > 0.7 * teacher["links"]


@pytest.mark.parametrize(
    ("overrides", "method", "cause"),
    [
        ({}, {"teacher": "clustered"}, "clustered cannot teach"),
        ({}, {"teacher": "orakle"}, "oracle"),
        ({}, {"team": True, "num_networks": 3}, "pairs of networks"),
        ({"links.kind": "top_half"}, {"within_budget": True}, "threshold"),
        ({"observation.kind": "yang"}, {"within_budget": True}, "full"),
    ],
)
def test_a_method_that_does_not_fit_is_refused(tmp_path, overrides, method, cause):
    with pytest.raises(ValueError, match=cause):
        train(tiny(overrides), tmp_path, steps=1, **method)
