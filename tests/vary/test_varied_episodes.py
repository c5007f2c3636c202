"""Episodes under [vary], against those of plain scenarios."""

import copy

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.error import ResetNeeded
from pettingzoo.test import parallel_api_test
from scenarios import tiny

import cflenv
from cflenv.envs.conversion import to_rows
from cflenv.experiments import benchmark, evaluate
from cflenv.experiments.evaluation.animation import pictures
from cflenv.experiments.leakage.audit import audit
from cflenv.experiments.training.ppo import train
from cflenv.policies.budget import cost_factors, cost_factors_by_row

COUNT, KIND = "network.num_byzantine", "attack.kind"
RADIO = {
    "radio.bandwidth_hz": {"low": 4e3, "high": 2e4},
    "radio.max_power_w": {"low": 1e-3, "high": 0.1, "log": True},
    "radio.noise_w": [1e-14, 3e-14],
    "radio.margin_db": [0, 2],
    "channel.path_loss_exponent": {"low": 1.8, "high": 2.2},
    "channel.loss_at_1m_db": [0, 3],
    "channel.shadowing_db": [0, 4],
}
AREA = {"network.radius_m": {"low": 500, "high": 1500}}
SPEEDS = {"mobility.min_speed_mps": [1, 20], "mobility.max_speed_mps": {"low": 20, "high": 900}}
ATTACKERS = {COUNT: [0, 1, 3, 5]}
KINDS = {KIND: ["random", "sign_flip", "gaussian"]}
WILD = (
    ATTACKERS
    | KINDS
    | AREA
    | {"radio.bandwidth_hz": RADIO["radio.bandwidth_hz"], "partition.alpha": [0.1, 1]}
    | {"held_out": {KIND: ["ipm", "alie"], COUNT: [2, 4]}}
)
COMPROMISED = {"attack.links": "policy", "attack.reported_loss": "forged"}
VARIED = {
    "radio": {"radio.num_bands": 3, "reward.energy_weight": 1, "vary": RADIO},
    "controls": {"action.controls": ["power", "bits"], "vary": RADIO | KINDS},
    "waypoints": {"vary": AREA | SPEEDS},
    "streets": {"mobility.kind": "manhattan", "vary": AREA | SPEEDS},
    "static": {"mobility.kind": "static", "vary": AREA},
    "drift": {
        "mobility.kind": "gauss_markov",
        "vary": AREA | {"mobility.mean_speed_mps": [5, 400]},
    },
    "shards": {"partition.kind": "shards", "vary": {"partition.shards_per_device": [1, 4]}},
    "attackers": {"vary": WILD},
    "compromised": COMPROMISED | {"vary": WILD},
    "forged": {KIND: "label_flip", "attack.reported_loss": "forged", "vary": ATTACKERS},
    "events": {"clock.kind": "event", "network.mean_online_s": 5, "vary": ATTACKERS},
    "kinds": {
        "vary": {"aggregation.kind": ["mean", "median"], "channel.kind": ["rician", "path_loss"]}
    },
    "list": {"vary.scenarios": [{COUNT: 1, "learner.kind": "sgd"}, {"vary": KINDS | AREA}]},
}


def started(scenario, seeds, **options):
    env = cflenv.batched_env(scenario, len(seeds), **options)
    return env, env.reset(seeds)


def ask_nearest(env):
    scores = torch.linspace(1, -1, 6).expand(env.num_networks, env.num_agents, 6)
    if env.scenario.action.controls:
        return env.step(torch.nn.functional.pad(scores, (0, 2), value=0.5))
    return env.step(scores)


def plain_scenario(scenario, drawn):
    drawn = dict(drawn)
    chosen = scenario.vary.scenarios[drawn.pop("scenario")] if "scenario" in drawn else scenario
    return chosen.override({"vary": {}} | drawn)


def by_device(env, tensors):
    """Agents go by their ids, which depend on how many rows there are."""
    if env.num_agents == env.num_honest:
        return tensors
    ids = env.inspect(lambda _, state: state.device_id)
    return {name: each[torch.arange(len(ids))[:, None], ids] for name, each in tensors.items()}


def trajectory(env):
    rounds = []
    for _ in range(env.scenario.num_rounds):
        step = ask_nearest(env)
        seen = {name: each for name, each in step.observations.items() if name != "neighbor_id"}
        rounds.append(by_device(env, {"reward": step.rewards, **step.info, **seen}))
    return rounds


@pytest.mark.parametrize("name", VARIED)
def test_an_episode_is_that_of_the_plain_scenario_with_its_draws(name):
    scenario, seeds = tiny(VARIED[name]), list(range(6))
    env, _ = started(scenario, seeds)
    varied = trajectory(env)
    assert len({str(each) for each in env.drawn()}) > 1
    for seed, drawn in zip(seeds, env.drawn(), strict=True):
        plain, _ = started(plain_scenario(scenario, drawn), [seed])
        assert env.bandwidth_hz[seed] == plain.bandwidth_hz
        for ours, theirs in zip(varied, trajectory(plain), strict=True):
            own = {name: ours[name][seed, None, : plain.num_agents] for name in theirs}
            torch.testing.assert_close(own, theirs, rtol=1e-3, atol=2e-4)


def test_the_number_of_attackers_varies_in_an_online_task():
    scenario = cflenv.load_scenario("meta", {"num_rounds": 2, "vary": ATTACKERS})
    episodes = evaluate("nearest", scenario, range(4))
    for row in episodes.to_dict("records"):
        plain = scenario.override({COUNT: row[f"drawn.{COUNT}"]})
        alone = evaluate("nearest", plain, [row["seed"]])
        assert row["return"] == pytest.approx(alone["return"][0], rel=1e-4)


def test_surplus_attackers_are_idle_agents_that_nobody_meets():
    env, _ = started(tiny(COMPROMISED | {"vary": WILD}), list(range(8)))
    assert env.num_agents == env.scenario.network.num_devices == 13
    step = ask_nearest(env)
    rows = by_device(env, {"honest": step.info["honest"], "mask": step.observations["mask"]})
    neighbors = env.inspect(lambda _, state: state.neighbors.device * state.neighbors.exists)
    for network, drawn in enumerate(env.drawn()):
        count = 8 + drawn[COUNT]
        assert rows["honest"][network].tolist() == [1] * 8 + [0] * 5
        assert rows["mask"][network].any(-1).tolist() == [True] * count + [False] * (13 - count)
        assert neighbors[network].max() < count


def test_an_episode_is_the_same_alone_and_through_masked_resets():
    scenario, masks = tiny({"num_rounds": 9, "vary": WILD}), np.random.default_rng(0)
    env, _ = started(scenario, list(range(5)))
    alone = [started(scenario, [seed])[0] for seed in range(5)]
    for _ in range(6):
        mask = masks.random(5) < 0.4
        env.reset(mask=mask)
        env = copy.deepcopy(env)
        step = ask_nearest(env)
        for network, single in enumerate(alone):
            if mask[network]:
                single.reset()
            assert single.drawn() == [env.drawn()[network]]
            torch.testing.assert_close(ask_nearest(single).rewards[0], step.rewards[network])
            torch.testing.assert_close(single.state()[0], env.state()[network])


def test_what_only_some_episodes_measure_is_missing_in_the_others():
    env, _ = started([tiny(), tiny({"privacy.kind": "none"})], list(range(6)))
    unscored = ask_nearest(env).info["leakage"].isnan().all(-1)
    assert unscored.tolist() == [each == {"scenario": 1} for each in env.drawn()]


def test_groups_have_no_single_state():
    env = cflenv.batched_env(tiny({"vary": KINDS}), 2)
    with pytest.raises(ResetNeeded):
        env.drawn()
    env.reset([0, 0])
    for attribute in ("world", "evidence"):
        with pytest.raises(AttributeError, match="use inspect"):
            getattr(env, attribute)


def test_budgets_follow_each_episodes_radio():
    scenario = tiny({"vary": RADIO | KINDS})
    env, _ = started(scenario, list(range(4)))
    expected = [cost_factors(plain_scenario(scenario, each)) for each in env.drawn()]
    np.testing.assert_allclose(cost_factors_by_row(env)[::8], expected, rtol=1e-5)


@pytest.mark.parametrize("policy", ["random", "oracle", "no_links"])
def test_baselines_play_as_in_the_plain_scenarios(policy):
    scenario = tiny({"vary": WILD | {"links.kind": ["threshold", "top_half"]}})
    baseline = cflenv.policies.Baseline.kinds[policy]()
    for row in evaluate(baseline, scenario, range(4)).to_dict("records"):
        drawn = {key[6:]: value for key, value in row.items() if key.startswith("drawn.")}
        assert drawn[KIND] in ("ipm", "alie")
        assert row["bandwidth_hz"] == drawn["radio.bandwidth_hz"]
        alone = evaluate(baseline, plain_scenario(scenario, drawn), [row["seed"]])
        assert row["return"] == pytest.approx(alone["return"][0], rel=1e-4)


def test_every_adapter_takes_a_list():
    listed = [tiny({COUNT: 2}), tiny({KIND: "ipm"})]
    parallel_api_test(cflenv.parallel_env(listed), 8)
    single = gymnasium.make("cflenv/CFL-v0", scenario=listed)
    vector = gymnasium.make_vec("cflenv/CFL-v0", 4, scenario=listed)
    for env in (single, vector):
        env.reset(seed=0)
        assert env.step(env.action_space.sample())[0] in env.observation_space
    rows = cflenv.sb3_env(listed, 4)
    rows.seed(0)
    np.testing.assert_equal(rows.reset(), to_rows(started(listed, list(range(4)))[1]))


def test_each_network_is_drawn_as_it_would_be_alone():
    scenario = tiny({"vary": WILD | {"network.num_curious": [0, 5]}})

    def images(seeds):
        env = gymnasium.make_vec(
            "cflenv/CFL-v0", len(seeds), scenario=scenario, render_mode="rgb_array"
        )
        env.reset(seed=seeds)
        env.step(np.ones(env.action_space.shape, np.float32))
        assert len(seeds) == 1 or len(env.batched.groups.members) > 1
        return env.render()

    np.testing.assert_array_equal(images([0, 1, 2])[2], images([2])[0])
    count = evaluate("nearest", scenario, [3])[f"drawn.{COUNT}"][0]
    assert next(pictures("nearest", scenario, 3, 1)).active.sum() == 8 + count


def test_an_audit_takes_the_same_episodes_or_says_why_not():
    options = {"num_victims": 2, "iterations": 1}
    scenario = tiny({"vary": {KIND: ["random"], "held_out": {KIND: ["gaussian"]}}})
    plain, varied = (
        audit("nearest", each, seeds=[0, 1], **options).set_index("attack").loc["fast score"]
        for each in (tiny({KIND: "gaussian"}), scenario)
    )
    pd.testing.assert_series_equal(plain, varied, rtol=1e-4)
    with pytest.raises(ValueError, match="learner cannot vary"):
        audit("nearest", tiny({"vary": {"learner.kind": ["sgd", "bayes"]}}), **options)


def test_a_policy_is_trained_on_a_list_and_benchmarked(here):
    tables = {"attack": [{"kind": "gaussian", "scale": 0.1}, {"kind": "backdoor"}]}
    listed = [tiny({"vary": WILD}), tiny({COUNT: 3, "vary": tables})]
    train(listed, "run", steps=1, num_networks=2, within_budget=True)
    assert set(evaluate("run", seeds=range(6))["made_for"]) == {"trained for this scenario"}
    scenarios = {"mixed": listed, "plain": tiny()}
    results = benchmark(["run", "nearest"], scenarios, out="results", seeds=range(6))
    assert results.failures.empty
    assert results.summary["return"].notna().all()
    saved = pd.read_csv("results/episodes.csv")
    assert set(saved["drawn.scenario"].dropna()) == {0, 1}
    assert '{"kind": "backdoor"}' in set(saved["drawn.attack"])
