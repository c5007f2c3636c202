"""The process around an environment changes no result, and is left as it was."""

import copy
import pickle

import pytest
import torch
from scenarios import tiny

import cflenv
from cflenv.common.torch_settings import threads


def episode(scenario):
    env = cflenv.batched_env(scenario, 2)
    observations = env.reset(0)
    steps = [env.step(torch.linspace(1, -1, 6).expand(2, env.num_agents, 6)) for _ in range(2)]
    return observations, [tuple(step) for step in steps], env.test(), env.state()


VARIANTS = [{}, {"model.kind": "cnn", "privacy.kind": "none"}, {"data.kind": "drifting_digits"}]


@pytest.mark.parametrize("overrides", VARIANTS, ids=str)
def test_a_float64_default_changes_nothing(overrides):
    # No other test has loaded these data, so they are not cached as float32.
    scenario = tiny(overrides | {"data.validation_size": 11})
    torch.set_default_dtype(torch.float64)
    try:
        results = episode(scenario)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)
    torch.testing.assert_close(results, episode(scenario), atol=0, rtol=0)


@pytest.mark.parametrize("overrides", VARIANTS, ids=str)
def test_autocast_changes_nothing(overrides):
    with torch.autocast("cpu"):
        results = episode(tiny(overrides))
        assert torch.is_autocast_enabled("cpu")
    torch.testing.assert_close(results, episode(tiny(overrides)), atol=0, rtol=0)


def test_a_step_takes_one_thread_and_leaves_the_callers_count(monkeypatch):
    monkeypatch.setattr(cflenv.Reward, "kinds", dict(cflenv.Reward.kinds))

    class CountsThreads(cflenv.Reward):
        def __call__(self, costs):
            return {"threads": torch.full_like(costs.loss, torch.get_num_threads())}

    with threads(3):
        env = cflenv.batched_env(tiny({"reward": CountsThreads()}))
        env.reset(0)
        assert (env.step(torch.ones(1, 8, 6)).rewards == 1).all()
        with pytest.raises(ValueError, match="shape"):
            env.step(torch.ones(1))
        assert torch.get_num_threads() == 3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize("has_played", [False, True])
def test_copies_play_the_same_next_episode_only_if_seeded(duplicate, has_played):
    env = cflenv.batched_env(tiny())
    if has_played:
        env.reset()
    assert not torch.equal(duplicate(env).reset()["position"], env.reset()["position"])
    env.reset(0)
    assert torch.equal(duplicate(env).reset()["position"], env.reset()["position"])
