import gymnasium
import numpy as np
import pettingzoo
import pytest
import torch
from scenarios import tiny

import cflenv
from cflenv.experiments import evaluate
from cflenv.policies import bind

SEEDS = [0, 1]


def batched(policy, scenario, **options):
    env = cflenv.batched_env(scenario, 2)
    act = bind(policy, env, **options)
    while True:
        seen, total = env.reset(SEEDS), 0
        while not env.finished.all():
            seen, rewards, _, _ = env.step(act(seen))
            total += rewards.mean(1).numpy()
        yield total


def sb3(policy, scenario):
    env = cflenv.sb3_env(scenario, 2)
    act = bind(policy, env)
    while True:
        env.seed(0)
        seen, total = env.reset(), 0
        for _ in range(scenario.num_rounds):
            actions = act(seen)
            assert env.action_space.contains(actions[0])
            seen, rewards, _, _ = env.step(actions)
            total += rewards.reshape(2, -1).mean(1)
        yield total


def parallel(policy, scenario):
    env = cflenv.parallel_env(scenario)
    act = bind(policy, env)
    while True:
        totals = np.zeros(2)
        for seed in SEEDS:
            seen, _ = env.reset(seed)
            while env.agents:
                seen, rewards, *_ = env.step(act(seen))
                totals[seed] += np.mean([*rewards.values()])
        yield totals


def single(policy, scenario):
    env = gymnasium.make("cflenv/CFL-v0", scenario=scenario)
    act = bind(policy, env)
    while True:
        totals = np.zeros(2)
        for seed in SEEDS:
            seen, _ = env.reset(seed=seed)
            for _ in range(scenario.num_rounds):
                action = act(seen)
                assert env.action_space.contains(action)
                seen, reward, *_ = env.step(action)
                totals[seed] += reward
        yield totals


def vector(policy, scenario, tensors=False):
    env = gymnasium.make_vec("cflenv/CFL-v0", 2, scenario=scenario, tensors=tensors)
    act = bind(policy, env)
    while True:
        (seen, _), total = env.reset(seed=0), 0
        # The step after the last resets, and pays nothing.
        for _ in range(scenario.num_rounds + 1):
            seen, rewards, *_ = env.step(act(seen))
            total += np.array(rewards.tolist())
        yield total


def vector_of_tensors(policy, scenario):
    return vector(policy, scenario, tensors=True)


def torchrl(policy, scenario):
    envs = pytest.importorskip("torchrl.envs")
    env = envs.TransformedEnv(cflenv.torchrl_env(scenario, 2), envs.StepCounter())
    act = bind(policy, env)
    while True:
        env.set_seed(0)
        yield env.rollout(99, act)["next", "agents", "reward"].sum(1).mean((1, 2)).numpy()


def assert_as_evaluated(loop, policy, scenario, repeats=1):
    expected = evaluate(policy, scenario, SEEDS, evaluation=False)["return"]
    returns = loop(policy, scenario)
    for _ in range(repeats):
        np.testing.assert_allclose(next(returns), expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["scores", "binary", "choice"])
@pytest.mark.parametrize(
    "loop", [batched, sb3, parallel, single, vector, vector_of_tensors, torchrl]
)
def test_a_baseline_with_memory_plays_as_in_evaluate_episode_after_episode(loop, kind):
    assert_as_evaluated(loop, "bandit", tiny({"action.kind": kind}), repeats=2)


@pytest.mark.parametrize("policy", ["pretrained", "random", "oracle"])
def test_checkpoints_and_baselines_that_read_the_environment(policy):
    assert_as_evaluated(sb3, policy, tiny())


@pytest.mark.parametrize("kind", ["scores", "binary", "choice"])
def test_controls_do_as_the_scenarios_settings(kind):
    action = {"kind": kind, "controls": ["weights", "bits", "noise"]}
    assert_as_evaluated(sb3, "nearest", tiny({"action": action, "radio.bits_per_value": 8}))


def test_power_needs_a_level_except_in_the_batched_environment():
    scenario = tiny({"action.kind": "choice", "action.controls": ["power"]})
    assert_as_evaluated(batched, "nearest", scenario)
    env = cflenv.sb3_env(scenario)
    with pytest.raises(ValueError, match="no level of the control 'power'"):
        bind("nearest", env)(env.reset())
    assert (bind("nearest", env, levels={"power": 0.7})(env.reset())[:, 1] == 3).all()


def test_bits_between_the_levels_are_not_rounded_silently():
    env = cflenv.sb3_env(
        tiny({"action.kind": "binary", "action.controls": ["bits"], "radio.bits_per_value": 9})
    )
    with pytest.raises(ValueError, match="no level of the control 'bits'"):
        bind("nearest", env)(env.reset())


def test_a_partial_reset_clears_only_that_networks_memory():
    scenario = tiny({"num_rounds": 8})

    def actions_alone(seed):
        env = cflenv.batched_env(scenario)
        act, seen = bind("bandit", env), env.reset(seed)
        while True:
            yield (actions := act(seen))[0]
            seen = env.step(actions).observations

    env = cflenv.batched_env(scenario, 2)
    act, seen, alone = bind("bandit", env), env.reset(0), [actions_alone(0), actions_alone(1)]
    for round in range(8):
        if round == 4:
            seen, alone[1] = env.reset([None, 5], [False, True]), actions_alone(5)
        actions = act(seen)
        torch.testing.assert_close(actions, torch.stack([next(each) for each in alone]))
        seen = env.step(actions).observations


def test_one_memory_for_all_networks_is_not_cleared_for_some():
    def mine(seen):
        return seen["mutual"]

    env = cflenv.batched_env(tiny(), 2)
    act = bind(mine, env)
    env.step(act(env.reset()))
    env.step(act(env.reset(mask=[True, False])))
    mine.reset = lambda: None
    with pytest.raises(ValueError, match="must be reset together"):
        act(env.reset(mask=[True, False]))


def test_the_overrides_in_the_error_make_the_baseline_play():
    with pytest.raises(ValueError, match="clustered needs settings") as caught:
        bind("clustered", cflenv.sb3_env(tiny()))
    call = str(caught.value).partition("make it from ")[2]
    scenario = eval(call, {"cflenv": cflenv, "scenario": tiny()})
    expected = evaluate("clustered", tiny(), SEEDS, evaluation=False)["return"]
    np.testing.assert_allclose(next(sb3("clustered", scenario)), expected, rtol=1e-5)


def test_mistakes_are_named():
    env = gymnasium.make("cflenv/CFL-v0", scenario=tiny({"action.controls": ["power"]}))
    act, (seen, info) = bind("nearest", env, levels={"power": 1}), env.reset()
    with pytest.raises(TypeError, match="must be a dict, got tuple"):
        act((seen, info))
    with pytest.raises(ValueError, match="must have shape"):
        act({key: each[0] for key, each in seen.items()})
    with pytest.raises(ValueError, match="observations lack"):
        act({"loss": seen["loss"]})
    with pytest.raises(ValueError, match="did you mean 'power'"):
        bind("nearest", env, levels={"pwer": 1})
    with pytest.raises(ValueError, match="from 0 to 1, got 2"):
        bind("nearest", env, levels={"power": 2})
    for other in gymnasium.make("CartPole-v1"), pettingzoo.make("aec", "cflenv/CFL-v0"):
        with pytest.raises(TypeError, match="env must come from"):
            bind("nearest", other)
