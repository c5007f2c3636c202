"""The upstream checkers, and what they are known to miss."""

import copy
import pickle
import warnings
from contextlib import contextmanager

import gymnasium
import numpy as np
import pettingzoo
import pytest
import torch
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.wrappers import vector as vector_wrappers
from pettingzoo import test as zoo
from scenarios import tiny
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from torch.utils._pytree import tree_map

import cflenv

ID = "cflenv/CFL-v0"
TOLERATED = [
    ".*unconventional shape",  # SB3, about any matrix in an observation
    "It seems that your observation.* is an image",  # SB3, about any stack of matrices
    "The minimal resolution for an image",
    "Treating image space as channels-last",
    "Observation is not a NumPy array",  # PettingZoo, about any Dict observation
    "Observation space for each agent probably should be",
    "Environment has not defined a render",
]


@contextmanager
def strict():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for message in TOLERATED:
            warnings.filterwarnings("ignore", message)
        yield


@pytest.mark.parametrize("observation", ["full", "yang"])
def test_gymnasium_and_sb3_checkers(observation):
    env = gymnasium.make(ID, scenario=tiny({"observation.kind": observation})).unwrapped
    with strict():
        check_env(env)
        sb3_check_env(env)


def test_pettingzoo_checkers():
    def make(api):
        return pettingzoo.make(api, ID, scenario=tiny())

    with strict():
        zoo.parallel_api_test(make("parallel"), num_cycles=10)
        zoo.api_test(make("aec"), num_cycles=10)
        zoo.parallel_seed_test(lambda: make("parallel"))
        zoo.seed_test(lambda: make("aec"), num_cycles=10)
        zoo.state_test(make("aec"), make("parallel"))


def test_all_adapters_play_the_same_episodes():
    scenario = tiny()
    single, team = gymnasium.make(ID, scenario=scenario), cflenv.parallel_env(scenario)
    vector, rows = gymnasium.make_vec(ID, 2, scenario=scenario), cflenv.sb3_env(scenario, 2)
    single.reset(seed=8), team.reset(seed=8), vector.reset(seed=7), rows.seed(7), rows.reset()
    generator = np.random.default_rng(0)
    for round in range(1, 5):
        actions = generator.uniform(-1, 1, (2, 8, 6)).astype(np.float32)
        observation, reward, terminated, truncated, info = single.step(actions[1])
        _, rewards, _, _, infos = team.step(dict(zip(team.agents, actions[1], strict=True)))
        observations, vector_rewards, _, vector_truncated, _ = vector.step(actions)
        row_observations, row_rewards, dones, row_infos = rows.step(actions.reshape(16, 6))

        np.testing.assert_allclose(row_rewards[8:], list(rewards.values()), rtol=1e-5)
        assert [vector_rewards[1], row_rewards[8:].mean()] == pytest.approx([reward] * 2, rel=1e-5)
        assert reward == pytest.approx(sum(v for k, v in info.items() if k.startswith("reward_")))
        np.testing.assert_allclose(observations["loss"][1], observation["loss"], atol=1e-6)
        assert not terminated
        assert {truncated, *vector_truncated, *dones} == {round == 4}

    # SB3 gets the next episode at once, and the last observation on the side.
    assert row_infos[9]["TimeLimit.truncated"]
    np.testing.assert_allclose(
        row_infos[9]["terminal_observation"]["loss"], observation["loss"][1], atol=1e-6
    )
    assert row_infos[9]["accuracy"] == pytest.approx(infos["agent_1"]["accuracy"])
    following, _ = single.reset()
    np.testing.assert_allclose(row_observations["position"][8:], following["position"], atol=1e-6)
    # Gymnasium's vector environment spends a step on the reset.
    observations, rewards, _, truncated, _ = vector.step(actions)
    np.testing.assert_allclose(observations["position"][1], following["position"], atol=1e-6)
    assert not rewards.any()
    assert not truncated.any()


def test_the_vector_environment_can_hand_out_tensors():
    arrays, tensors = (
        gymnasium.make_vec(ID, 2, scenario=tiny(), tensors=flag) for flag in (False, True)
    )
    arrays.reset(seed=0), tensors.reset(seed=0)
    for _ in range(5):
        expected = tree_map(torch.from_numpy, arrays.step(np.ones((2, 8, 6))))
        torch.testing.assert_close(tensors.step(torch.ones(2, 8, 6)), expected)


def test_vector_wrappers_work():
    env = vector_wrappers.FlattenObservation(gymnasium.make_vec(ID, 2, scenario=tiny()))
    env = vector_wrappers.RecordEpisodeStatistics(vector_wrappers.NormalizeObservation(env))
    env = vector_wrappers.DictInfoToList(env)
    env.reset(seed=0)
    steps = [env.step(np.ones((2, 8, 6))) for _ in range(4)]
    assert steps[-1][4][1]["episode"]["r"] == pytest.approx(sum(step[1][1] for step in steps))


def test_what_is_handed_out_is_the_callers_own():
    careful, careless = cflenv.sb3_env(tiny()), cflenv.sb3_env(tiny())
    careful.seed(0), careless.seed(0)
    kept, scribbled = careful.reset(), careless.reset()
    for _ in range(5):
        snapshot = copy.deepcopy(kept)
        for array in scribbled.values():
            array[...] = 77
        fresh, rewards, _, _ = careful.step(np.ones((8, 6)))
        scribbled, other_rewards, _, _ = careless.step(np.ones((8, 6)))
        assert data_equivalence(kept, snapshot, exact=True)
        assert data_equivalence((fresh, rewards), (scribbled, other_rewards), exact=True)
        other_rewards += 1
        kept = fresh


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_continues_identically(clone):
    env = gymnasium.make(ID, scenario=tiny())
    env.reset(seed=0)
    env.step(np.ones((8, 6), np.float32))
    twin = clone(env)
    for _ in range(3):
        action = env.action_space.sample()
        assert data_equivalence(env.step(action), twin.step(action), exact=True)
    assert data_equivalence(env.reset(), twin.reset(), exact=True)


ADAPTERS = {
    "batched": (lambda: cflenv.batched_env(tiny(), 2), (2, 8, 6)),
    "single": (lambda: gymnasium.make(ID, scenario=tiny()).unwrapped, (8, 6)),
    "vector": (lambda: gymnasium.make_vec(ID, 2, scenario=tiny()), (2, 8, 6)),
    "sb3": (lambda: cflenv.sb3_env(tiny(), 2), (16, 6)),
    "parallel": (lambda: cflenv.parallel_env(tiny()), (8, 6)),
}


@pytest.mark.parametrize("name", ADAPTERS)
def test_misuse_names_its_cause_and_loses_nothing(name):
    make, shape = ADAPTERS[name]
    env = make()

    def step(actions):
        return env.step(
            {f"agent_{i}": a for i, a in enumerate(actions)} if name == "parallel" else actions
        )

    with pytest.raises(ResetNeeded, match="reset"):
        step(np.zeros(shape))
    env.reset()
    with pytest.raises(ValueError, match=r"shape \(.*6,?\), got"):
        step(np.zeros((*shape[:-1], 5)))
    with pytest.raises(ValueError, match="NaN"):
        step(np.full(shape, np.nan))
    assert getattr(env, "batched", env).world.random.round.max() == 0


def test_a_step_after_the_end_is_refused():
    env = cflenv.batched_env(tiny({"num_rounds": 1}))
    env.reset(0)
    assert env.step(torch.zeros(1, 8, 6)).truncated.all()
    with pytest.raises(ResetNeeded, match="over"):
        env.step(torch.zeros(1, 8, 6))
