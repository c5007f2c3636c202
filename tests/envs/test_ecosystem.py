"""The libraries that users bring, on the real adapters."""

import subprocess
import sys
from contextlib import closing
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from gymnasium.vector import AsyncVectorEnv
from sb3_contrib import RecurrentPPO
from scenarios import tiny
from stable_baselines3 import A2C, DDPG, PPO, SAC, TD3
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import (
    SubprocVecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

import cflenv
from cflenv.experiments import evaluate
from cflenv.policies import GNNPolicy, cost_factors, load_policy
from cflenv.policies.shipped import pretrained_folder

ROLLOUTS = {"n_steps": 4, "batch_size": 16, "n_epochs": 1}
ALGORITHMS = [
    (PPO, GNNPolicy, ROLLOUTS),
    (A2C, GNNPolicy, {}),
    (SAC, "MultiInputPolicy", {"buffer_size": 100, "learning_starts": 8, "batch_size": 8}),
    (RecurrentPPO, "MultiInputLstmPolicy", ROLLOUTS),
]
PREDICT_AGAIN = """
import sys, numpy as np, sb3_contrib, stable_baselines3
for name in sys.argv[1:]:
    model = (vars(stable_baselines3) | vars(sb3_contrib))[name].load(name)
    np.save(name, model.predict(dict(np.load("seen.npz")), deterministic=True)[0])
"""


def test_algorithms_train_and_predict_alike_in_a_new_process(tmp_path):
    seen, expected = cflenv.sb3_env(tiny()).reset(), {}
    np.savez(tmp_path / "seen.npz", **seen)
    for algorithm, policy, settings in ALGORITHMS:
        model = algorithm(policy, cflenv.sb3_env(tiny()), seed=0, **settings)
        untrained = model.predict(seen, deterministic=True)[0]
        expected[algorithm.__name__] = model.learn(48).predict(seen, deterministic=True)[0]
        assert not np.array_equal(untrained, expected[algorithm.__name__])
        assert evaluate(model, tiny(), [0])["return"][0] < 0
        model.save(tmp_path / algorithm.__name__)
    subprocess.run([sys.executable, "-c", PREDICT_AGAIN, *expected], cwd=tmp_path, check=True)
    for name, actions in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), actions, atol=1e-6)


def test_sb3s_statistics_are_the_episodes_returns():
    def seeded():
        env = VecMonitor(cflenv.sb3_env(tiny(), 2), info_keywords=("accuracy",))
        env.seed(3)
        return env

    model = PPO(GNNPolicy, seeded(), seed=0, **ROLLOUTS)
    expected = evaluate(model, tiny(), [3, 4], evaluation=False)["return"].mean()
    assert evaluate_policy(model, seeded(), 16)[0] == pytest.approx(expected, rel=1e-5)
    # It fires once, on the last step of the first rollout, before any update.
    callback = EvalCallback(seeded(), n_eval_episodes=16, eval_freq=4, verbose=0)
    model.learn(1, callback=callback)
    assert callback.last_mean_reward == pytest.approx(expected, rel=1e-5)


def test_a_policy_for_the_whole_team_is_evaluated_too():
    env = gymnasium.make("cflenv/CFL-v0", scenario=tiny())
    model = PPO("MultiInputPolicy", env, seed=0, n_steps=4, batch_size=4).learn(4)
    seen, total = env.reset(seed=5)[0], 0
    for _ in range(4):
        seen, reward, *_ = env.step(model.predict(seen, deterministic=True)[0])
        total += reward
    assert evaluate(model, tiny(), [5], evaluation=False)["return"][0] == pytest.approx(total)


def test_wrapped_environments_in_processes_play_the_native_episodes():
    stack = [wrappers.ClipAction, wrappers.FlattenObservation, wrappers.RecordEpisodeStatistics]
    apart = gymnasium.make_vec("cflenv/CFL-v0", 2, "async", wrappers=stack, scenario=tiny())
    native = gymnasium.make_vec("cflenv/CFL-v0", 2, scenario=tiny())
    apart.reset(seed=1), native.reset(seed=1)
    for _ in range(7):
        actions = native.action_space.sample()
        np.testing.assert_allclose(apart.step(actions)[1], native.step(actions)[1], rtol=1e-5)
    apart.close()


def test_forked_workers_do_not_hang_after_torch_has_used_threads():
    code = """
import gymnasium, torch, cflenv
torch.set_num_threads(2)
env = gymnasium.make_vec("cflenv/CFL-v0", 2, "async", scenario="small")
env.reset_async(seed=0)
print(env.reset_wait(timeout=60)[0]["mask"].shape)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "(2, 8, 43)"


@pytest.mark.parametrize("algorithm", [SAC, TD3, DDPG, RecurrentPPO])
def test_the_graph_policy_names_the_algorithms_that_it_suits(algorithm):
    settings = {} if algorithm is RecurrentPPO else {"buffer_size": 10}
    with pytest.raises((AttributeError, ValueError), match="trains with PPO or A2C"):
        algorithm(GNNPolicy, cflenv.sb3_env(tiny()), **settings)


@pytest.mark.parametrize(
    ("wrap", "cause"),
    [
        (VecNormalize, "mask, mutual, adjacency, power .*norm_obs=False"),
        (lambda env: VecNormalize(env, norm_obs_keys=["adjacency", "gain"]), "needs adjacency as"),
        (lambda env: VecNormalize(env, norm_obs_keys=["power"]), "needs power as"),
        (lambda env: VecFrameStack(env, 2), "remove VecFrameStack"),
        (lambda env: VecExtractDictObs(env, "gain"), "needs a dict"),
    ],
)
def test_the_graph_policy_names_a_wrapper_that_spoils_its_graph(wrap, cause):
    env, network = wrap(cflenv.sb3_env(tiny())), {"cost_factors": cost_factors(tiny())}
    with pytest.raises(ValueError, match=cause):
        PPO(GNNPolicy, env, seed=0, policy_kwargs=network, **ROLLOUTS).learn(1)


def test_the_graph_policy_trains_on_normalized_rewards():
    def rollout(env):
        return PPO(GNNPolicy, env, seed=0, **ROLLOUTS).learn(1).rollout_buffer

    plain = rollout(cflenv.sb3_env(tiny()))
    scaled = rollout(VecNormalize(cflenv.sb3_env(tiny()), norm_obs=False))
    np.testing.assert_array_equal(scaled.actions, plain.actions)
    assert not np.allclose(scaled.rewards, plain.rewards)


def test_the_graph_policy_acts_alike_under_a_float64_default():
    env, folder = cflenv.sb3_env(tiny()), pretrained_folder(tiny())
    seen = env.reset()

    def actions():
        policies = load_policy(folder), PPO(GNNPolicy, env, seed=0, **ROLLOUTS)
        return [each.predict(seen, deterministic=True)[0] for each in policies]

    expected = actions()
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_array_equal(actions(), expected, strict=True)
    finally:
        torch.set_default_dtype(torch.float32)


def test_spawned_workers_find_the_environment_by_its_module():
    # The name alone goes to the workers, since a scenario would import cflenv for them.
    name, spawn = "cflenv:cflenv/CFL-v0", {"start_method": "spawn"}
    expected = gymnasium.make(name).reset(seed=3)[0]["position"]
    with closing(
        make_vec_env(name, seed=3, vec_env_cls=SubprocVecEnv, vec_env_kwargs=spawn)
    ) as env:
        np.testing.assert_allclose(env.reset()["position"][0], expected, atol=1e-6)
    with closing(AsyncVectorEnv([partial(gymnasium.make, name)], context="spawn")) as env:
        np.testing.assert_allclose(env.reset(seed=3)[0]["position"][0], expected, atol=1e-6)
