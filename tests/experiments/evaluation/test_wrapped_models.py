"""A live SB3 model is evaluated on observations as its training environment gave them."""

import cloudpickle
import gymnasium
import numpy as np
import pytest
import torch
from scenarios import tiny
from stable_baselines3 import PPO
from stable_baselines3.common import vec_env

import cflenv
from cflenv.experiments import benchmark, evaluate
from cflenv.policies import GNNPolicy, cost_factors, save_policy
from cflenv.policies.players import as_player

QUICK = {"n_steps": 4, "batch_size": 32, "n_epochs": 1, "seed": 0}


class Doubled(vec_env.VecEnvWrapper):
    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        seen, rewards, *rest = self.venv.step_wait()
        return seen, 2 * rewards, *rest


class Blinded(Doubled):
    def step_wait(self):
        seen, *rest = self.venv.step_wait()
        return seen | {"gain": 0 * seen["gain"]}, *rest


WRAPPERS = {
    "normalized": vec_env.VecNormalize,
    "stacked": lambda env: vec_env.VecFrameStack(env, 3),
    "both": lambda env: vec_env.VecFrameStack(vec_env.VecNormalize(vec_env.VecMonitor(env)), 2),
    "one key": lambda env: vec_env.VecNormalize(vec_env.VecExtractDictObs(env, "gain")),
    "shaped rewards": Doubled,
}


def trained(env):
    is_dict = isinstance(env.observation_space, gymnasium.spaces.Dict)
    return PPO("MultiInputPolicy" if is_dict else "MlpPolicy", env, **QUICK).learn(1)


@pytest.mark.parametrize("name", WRAPPERS)
def test_the_return_is_the_one_earned_through_the_wrappers(name):
    inner = cflenv.sb3_env(tiny())
    env = WRAPPERS[name](inner)
    model = trained(env)
    found = evaluate(model, seeds=[3], evaluation=False)

    if normalizer := model.get_vec_normalize_env():
        normalizer.training = normalizer.norm_reward = False
    inner.seed(3)
    seen, total = env.reset(), 0
    for _ in range(4):
        seen, rewards, *_ = env.step(model.predict(seen, deterministic=True)[0])
        total += rewards.mean() / (2 if name == "shaped rewards" else 1)
    assert found["return"].item() == pytest.approx(total, rel=1e-5)
    assert (found["made_for"].item(), found["centralized"].item()) == (
        "trained for this scenario",
        False,
    )


def test_normalization_reaches_a_benchmark_and_is_missed_after_loading(tmp_path):
    model = trained(vec_env.VecNormalize(cflenv.sb3_env(tiny())))
    wrapped, raw = (evaluate(each, tiny(), [0])["return"].item() for each in (model, model.policy))
    results = benchmark(model, tiny(), seeds=[0], baselines=False)
    assert results.episodes["return"].item() == wrapped != raw
    in_a_worker = cloudpickle.loads(cloudpickle.dumps(as_player(model)))
    assert evaluate(in_a_worker, tiny(), [0])["return"].item() == wrapped

    model.save(tmp_path / "model.zip")
    for env in (None, cflenv.sb3_env(tiny())):
        with pytest.raises(ValueError, match=r"VecNormalize\.load"):
            evaluate(PPO.load(tmp_path / "model.zip", env), tiny(), [0])
    loaded = PPO.load(tmp_path / "model.zip", model.get_env())
    assert evaluate(loaded, tiny(), [0])["return"].item() == wrapped


def test_a_wrapper_that_cannot_be_repeated_is_refused_by_name():
    team = gymnasium.make("cflenv/CFL-v0", scenario=tiny())
    flat = gymnasium.wrappers.FlattenObservation(team)
    for name, env in {
        "Blinded": Blinded(cflenv.sb3_env(tiny())),
        "FlattenObservation": flat,
    }.items():
        policy = "MultiInputPolicy" if name == "Blinded" else "MlpPolicy"
        with pytest.raises(ValueError, match=f"wrapped in {name}"):
            evaluate(PPO(policy, env, **QUICK | {"batch_size": 4}), tiny(), [0])


def test_a_graph_policy_plays_at_another_k_as_its_checkpoint_does(tmp_path):
    settings = {"policy_kwargs": {"cost_factors": cost_factors(tiny())}} | QUICK
    model = PPO(GNNPolicy, cflenv.sb3_env(tiny()), **settings)
    model.policy.action_net.bias.data += 1
    save_policy(model, tmp_path)
    other = tiny({"network.num_neighbors": 4})
    live, saved = (evaluate(each, other, [0]).iloc[0] for each in (model, tmp_path))
    assert live["return"] == saved["return"]
    assert live["links"] > 0
    assert model.policy.action_space.shape == (6,)
    with pytest.raises(ValueError, match=r"num_neighbors = 6, but this scenario has 4"):
        evaluate(trained(cflenv.sb3_env(tiny())), other, [0])


@pytest.mark.parametrize("policy", ["pretrained", "trust"])
def test_built_in_policies_act_alike_under_any_torch_settings(policy):
    env = cflenv.sb3_env(tiny())
    seen, player = env.reset(), as_player(policy)
    expected = player.begin(env.batched)(seen)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.autocast("cpu"):
            assert np.array_equal(player.begin(env.batched)(seen), expected)
    finally:
        torch.set_default_dtype(torch.float32)
