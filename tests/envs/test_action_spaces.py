"""Each kind of action through every interface, and under the libraries that it is for."""

import warnings

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.utils.env_checker import check_env
from pettingzoo import test as zoo
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.utils import get_action_masks
from scenarios import tiny
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.env_checker import check_env as sb3_check_env
from stable_baselines3.common.vec_env import VecMonitor
from test_adapters import ID, strict

import cflenv
from cflenv.experiments import evaluate, train
from cflenv.experiments.evaluation.rollout import play
from cflenv.policies.players import as_player

KINDS = [{"kind": "binary"}, {"kind": "choice"}]
CONTROLS = ["weights", "power", "bits", "noise"]
DISCRETE = [*KINDS, *(kind | {"controls": CONTROLS} for kind in KINDS)]
CONTINUOUS = {"kind": "scores", "controls": CONTROLS}
ROLLOUTS = {"n_steps": 4, "batch_size": 4, "n_epochs": 1, "seed": 0}


def acting(action):
    return tiny({"action": action, "num_rounds": 2, "privacy.kind": "none"})


@pytest.mark.parametrize("action", [*KINDS, DISCRETE[-1], CONTINUOUS], ids=str)
def test_the_upstream_checkers_pass(action):
    scenario = acting(action)
    env = gymnasium.make(ID, scenario=scenario).unwrapped
    with strict():
        # PettingZoo, about any space but Box and Discrete.
        warnings.filterwarnings("ignore", "Action space for each agent probably should be")
        check_env(env, skip_render_check=True)
        sb3_check_env(env)
        zoo.parallel_api_test(cflenv.parallel_env(scenario), num_cycles=3)
        zoo.api_test(pettingzoo.make("aec", ID, scenario=scenario), num_cycles=3)
        zoo.parallel_seed_test(lambda: cflenv.parallel_env(scenario))


@pytest.mark.parametrize("action", DISCRETE, ids=str)
def test_all_adapters_have_the_same_masks_and_rewards(action):
    scenario = acting(action)
    single, team = gymnasium.make(ID, scenario=scenario), cflenv.parallel_env(scenario)
    vector, rows = gymnasium.make_vec(ID, 2, scenario=scenario), cflenv.sb3_env(scenario, 2)
    single.reset(seed=8), team.reset(seed=8), vector.reset(seed=7), rows.seed(7), rows.reset()
    masks = get_action_masks(VecMonitor(rows))
    np.testing.assert_array_equal(vector.action_masks(), masks.reshape(2, -1))
    np.testing.assert_array_equal(get_action_masks(single), masks[8:].ravel())
    np.testing.assert_array_equal(list(team.action_masks().values()), masks[8:])

    rows.action_space.seed(0)
    actions = np.array([rows.action_space.sample() for _ in range(16)])
    expected = rows.step(actions)[1][8:]
    rewards = team.step(dict(zip(team.agents, actions[8:], strict=True)))[1]
    assert list(rewards.values()) == pytest.approx(expected, rel=1e-5)
    assert single.step(actions[8:].ravel())[1] == pytest.approx(expected.mean(), rel=1e-5)
    assert vector.step(actions.reshape(2, -1))[1][1] == pytest.approx(expected.mean(), rel=1e-5)


def test_pettingzoo_observes_the_mask_of_a_choice_alone():
    env = cflenv.parallel_env(acting({"kind": "choice"}))
    for agent, seen in env.reset(seed=0)[0].items():
        assert seen["action_mask"].tolist() == [1, *seen["mutual"]]
        assert seen["action_mask"][env.action_space(agent).sample(seen["action_mask"])]
    bits = cflenv.parallel_env(acting({"kind": "binary"}))
    assert "action_mask" not in bits.reset(seed=0)[0]["agent_0"]


@pytest.mark.parametrize(
    ("kind", "bad", "cause"),
    [
        ("choice", 7, "from 0 to 6, got 7"),
        ("choice", -1, "from 0 to 6, got -1"),
        ("choice", 1.5, "whole numbers .* got 1.5"),
        ("choice", np.nan, "NaN"),
        ("choice", [1] * 6, "shape"),
        ("binary", [0] * 5 + [2], "from 0 to 1, got 2"),
        ("binary", [0.5] * 6, "whole numbers"),
        ("binary", 1, "shape"),
    ],
)
def test_a_bad_action_names_its_cause(kind, bad, cause):
    scenario, actions = acting({"kind": kind}), np.array([bad] * 8)
    team = cflenv.parallel_env(scenario)
    flat = actions.ravel()
    for env, given in [
        (cflenv.batched_env(scenario), actions[None]),
        (cflenv.sb3_env(scenario), actions),
        (team, dict(zip(team.possible_agents, actions, strict=True))),
        (gymnasium.make(ID, scenario=scenario).unwrapped, flat),
        (gymnasium.make_vec(ID, 1, scenario=scenario), flat[None]),
    ]:
        env.reset()
        with pytest.raises(ValueError, match=cause):
            env.step(given)


@pytest.mark.parametrize("action", DISCRETE, ids=str)
@pytest.mark.parametrize("per_device", [True, False])
def test_maskable_ppo_trains_and_is_evaluated_with_its_masks(action, per_device):
    scenario = acting(action)
    env = cflenv.sb3_env(scenario) if per_device else gymnasium.make(ID, scenario=scenario)
    model = MaskablePPO("MultiInputPolicy", env, **ROLLOUTS).learn(1)
    assert not model.rollout_buffer.action_masks.all()

    env, rows = model.get_env(), cflenv.sb3_env(scenario)
    env.seed(5), rows.seed(5)
    seen = env.reset()
    masked, unmasked = (
        model.predict(seen, deterministic=True, action_masks=masks)[0].ravel().tolist()
        for masks in (get_action_masks(env), None)
    )
    assert as_player(model).begin(rows.batched)(rows.reset()).ravel().tolist() == masked != unmasked
    assert evaluate(model, scenario, [0])["centralized"][0] != per_device


def test_dqn_trains_on_a_choice_and_is_refused_elsewhere():
    scenario = acting({"kind": "choice"})
    settings = {"buffer_size": 100, "learning_starts": 8, "batch_size": 8, "seed": 0}
    model = DQN("MultiInputPolicy", cflenv.sb3_env(scenario), **settings).learn(64)
    assert model._n_updates
    assert evaluate(model, seeds=[0])["return"][0] < 0
    with pytest.raises(ValueError, match=r"acts in Discrete\(7\).*MultiBinary"):
        evaluate(model, acting({"kind": "binary"}), [0])


def test_ppo_trains_its_controls_and_is_refused_under_others():
    scenario = acting({"controls": ["power"]})
    model = PPO("MultiInputPolicy", cflenv.sb3_env(scenario), **ROLLOUTS).learn(1)

    def links_alone(seen):
        return model.predict(seen, deterministic=True)[0][:, :6]

    played = (evaluate(each, scenario, [0])["energy_j"][0] for each in (model, links_alone))
    assert next(played) != next(played)
    with pytest.raises(ValueError, match=r"controls mean .*power"):
        evaluate(model, acting({"controls": ["bits"]}), [0])


def test_whole_numbers_are_a_choice_with_controls_where_scores_have_its_shape():
    scenario = acting({"kind": "choice", "controls": ["bits", "noise"]})
    scenario = scenario.override({"network.num_neighbors": 3})
    for dtype, has_links in [(int, False), (float, True)]:
        output = np.tile(np.array([0, 4, 0], dtype), (8, 1))
        _, step = next(play(lambda seen, output=output: output, scenario, [0]))
        assert step.info["links"].any() == has_links


@pytest.mark.parametrize("policy", ["random", "trust", "clustered", "pretrained"])
def test_policies_that_give_scores_play_under_every_action(policy):
    expected = evaluate(policy, acting({}), [0])
    for action in [*KINDS, CONTINUOUS]:
        result = evaluate(policy, acting(action), [0])
        if action["kind"] == "choice" and policy != "clustered":
            assert 0 < result["links"][0] <= 1
        else:
            assert result["return"][0] == expected["return"][0]


@pytest.mark.parametrize("action", [*KINDS, CONTINUOUS], ids=str)
def test_the_graph_policy_says_what_it_trains_on(action, tmp_path):
    with pytest.raises(ValueError, match=r'train it with action\.kind = "scores"'):
        train(acting(action), tmp_path / "run", steps=1, num_networks=1, layer="rank")
