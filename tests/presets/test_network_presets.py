import pytest
import torch
from network_helpers import ask

import cflenv
from cflenv.experiments import evaluate
from cflenv.policies.baselines.simple import Nearest


@pytest.mark.parametrize("preset", ["vehicular", "stragglers", "city"])
def test_choosing_links_beats_none_and_all_and_the_budget_binds(preset):
    scenario = cflenv.load_scenario(preset, {"num_rounds": 25})
    seeds = [0] if preset == "city" else [0, 1, 2]
    policies = ("no_links", Nearest(num_links=6, mutual_only=False), "oracle")
    alone, greedy, chosen = (
        evaluate(each, scenario, seeds).mean(numeric_only=True) for each in policies
    )
    assert chosen["return"] > max(alone["return"], greedy["return"])
    assert greedy["dropped_links"] > 1 > 10 * chosen["dropped_links"]
    feature = {"vehicular": "missed_links", "stragglers": "stale_links", "city": "links"}[preset]
    assert chosen[feature] > 0.05


@pytest.mark.parametrize("preset", ["vehicular", "stragglers", "city"])
def test_a_policy_for_small_fits(preset):
    small, env = cflenv.batched_env("small"), cflenv.batched_env(preset)
    assert (env.observation_space, env.action_space) == (
        small.observation_space,
        small.action_space,
    )
    env.reset(0)
    observations = env.step(ask(env)).observations
    assert {
        key: each[0, 0].numpy() for key, each in observations.items()
    } in small.observation_space


def test_an_episode_with_everything_on_depends_on_its_own_seed_alone():
    extras = {"radio.num_bands": 30, "radio.bits_per_value": 12, "channel.estimate_error_db": 1}
    scenario = cflenv.load_scenario("vehicular", extras | {"power.battery_j": 1e-6})
    together, alone = cflenv.batched_env(scenario, 3), cflenv.batched_env(scenario)
    together.reset(0)
    together.step(ask(together))
    together.reset([0, 9, 0], mask=[False, True, False])
    alone.reset(9)
    for _ in range(5):
        mixed, single = together.step(ask(together)), alone.step(ask(alone))
        for name, value in single.info.items():
            torch.testing.assert_close(mixed.info[name][1], value[0], rtol=1e-3, atol=1e-4)
