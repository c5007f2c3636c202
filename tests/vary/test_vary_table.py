"""Reading, overriding, storing and refusing a [vary] table."""

import math
import pickle
import re
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cflenv
from cflenv.attacks.updates import Alie
from cflenv.policies.differences import differences, flat_settings
from cflenv.vary import Split

QUOTED = """
[attack]
reported_loss = "forged"
[vary]
"network.num_byzantine" = [0, 2, 4]
"attack.kind" = ["random", "sign_flip"]
"network.radius_m" = { low = 700, high = 1300 }
"mobility.max_speed_mps" = { low = 2, high = 30, log = true }
[vary.held_out]
"attack.kind" = ["ipm", "alie"]
"network.num_byzantine" = [3, 5]
"""
COUNT, KIND, RADIUS = "network.num_byzantine", "attack.kind", "network.radius_m"
TABLES = {
    "attack": [{"kind": "gaussian", "scale": 0.1}, {"kind": "random", "scale": 2}],
    "held_out": {"attack": [{"kind": "gaussian", "scale": 1}, {"kind": "ipm"}]},
}


def varying(vary, overrides=None):
    return cflenv.load_scenario((overrides or {}) | {"vary": vary})


def draws(scenario, count=100, evaluation=False):
    split = Split(scenario, evaluation)
    return [split.draw(key) for key in range(count)]


@pytest.fixture
def wild(here):
    (here / "wild.toml").write_text(QUOTED)
    return cflenv.load_scenario("wild.toml")


def test_keys_need_no_quotes(wild, here):
    (here / "bare.toml").write_text(re.sub(r'^"(.*?)"', r"\1", QUOTED, flags=re.M))
    assert cflenv.load_scenario("bare.toml") == wild
    assert wild.network.num_devices == 8 + 5


def test_every_form_of_storing_gives_the_scenario_back(wild):
    listed = cflenv.load_scenario([{"radio.bandwidth_hz": 5e4}, wild, "private"])
    for scenario in (wild, listed, varying(TABLES), varying({"attack": [Alie(strength=3)]})):
        scenario.save("saved.toml")
        assert cflenv.load_scenario("saved.toml") == scenario
        assert cflenv.load_scenario(scenario.to_dict()) == scenario
        assert pickle.loads(pickle.dumps(scenario)) == scenario
        assert hash(scenario.override({})) == hash(scenario)
        assert not differences(cflenv.Scenario().override(flat_settings(scenario)), scenario)
    assert "vary" not in cflenv.Scenario().to_dict()


def test_draws_follow_their_distributions():
    vary = {
        RADIUS: {"low": 700, "high": 1300},
        "partition.alpha": {"low": 0.01, "high": 10, "log": True},
        COUNT: {"low": 1, "high": 3},
        KIND: ["ipm", "alie", "alie"],
    }
    drawn = [each.drawn for each in draws(varying(vary), 1500)]
    radius_m, alpha, count, kind = ([each[key] for each in drawn] for key in vary)
    assert stats.kstest(radius_m, stats.uniform(700, 600).cdf).pvalue > 0.001
    assert stats.kstest(alpha, stats.loguniform(0.01, 10).cdf).pvalue > 0.001
    assert abs(stats.spearmanr(radius_m, alpha).statistic) < 0.1
    # 4 standard errors
    assert Counter(count) == pytest.approx({1: 500, 2: 500, 3: 500}, abs=73)
    assert Counter(kind) == pytest.approx({"ipm": 500, "alie": 1000}, abs=73)


@given(st.floats(1e-3, 1e3), st.floats(1, 1e3), st.booleans())
def test_a_range_keeps_to_its_ends(low, ratio, log):
    scenario = varying({RADIUS: {"low": low, "high": low * ratio, "log": log}})
    assert all(low <= each.scenario.network.radius_m <= low * ratio for each in draws(scenario, 10))


def test_only_evaluation_draws_what_is_held_out(wild):
    def seen(scenario, evaluation):
        episodes = [each.scenario for each in draws(scenario, evaluation=evaluation)]
        assert {each.attack.reported_loss for each in episodes} == {"forged"}
        return {each.attack.kind for each in episodes}, {e.network.num_byzantine for e in episodes}

    assert seen(wild, False) == ({"random", "sign_flip"}, {0, 2, 4})
    assert seen(wild, True) == ({"ipm", "alie"}, {3, 5})
    assert seen(wild.override({"vary.held_out": {}}), True) == seen(wild, False)
    only_held_out = varying({"held_out": {COUNT: [6]}}, {"attack.reported_loss": "forged"})
    assert [seen(only_held_out, each)[1] for each in (False, True)] == [{4}, {6}]


def test_a_key_that_is_set_no_longer_varies_and_moves_no_other_draw(wild):
    for scenario in (wild, cflenv.load_scenario([wild, wild])):
        pinned = scenario.override({KIND: "gaussian", "network": {"num_byzantine": 1}})
        assert pinned.network.num_devices == 9
        for evaluation in (False, True):
            pairs = zip(*(draws(each, 10, evaluation) for each in (scenario, pinned)), strict=True)
            for before, after in pairs:
                assert after.scenario == before.scenario.override({KIND: "gaussian", COUNT: 1})


def test_setting_a_kind_or_a_part_drops_what_varied_in_the_old_one(wild):
    assert "mobility.max_speed_mps" not in wild.override({"mobility.kind": "static"}).vary.training
    assert "mobility.max_speed_mps" in wild.override({"mobility.kind": "manhattan"}).vary.training
    assert {each.attack for each in wild.override({"attack": Alie()}).cases()} == {Alie()}
    assert not varying(TABLES).override({KIND: "alie"}).vary
    scaled = varying(TABLES).override({"attack.scale": 5})
    assert scaled.vary.written() == {
        "attack": [{"kind": "gaussian"}, {"kind": "random"}],
        "held_out": {"attack": [{"kind": "ipm"}]},
    }


def test_entries_can_be_overridden(wild, command):
    line = (
        'list --scenario wild.toml --set vary."attack.kind"=["gaussian"] --set vary.held_out={} '
        "--set vary.network.radius_m.high=900 --set vary.mobility.max_speed_mps={}"
    )
    code, out, _ = command(line)
    assert not code
    with open("listed.toml", "w") as file:
        file.write(out)
    assert cflenv.load_scenario("listed.toml").vary.written() == {
        COUNT: [0, 2, 4],
        KIND: ["gaussian"],
        RADIUS: {"low": 700, "high": 900},
    }
    assert not wild.override({"vary": {}}).vary


def test_a_file_lists_scenarios_by_their_differences(here):
    (here / "inner").mkdir()
    (here / "inner/mix.toml").write_text("""
        num_rounds = 7
        [vary]
        data.source = ["a.npz", "digits"]
        [[vary.scenarios]]
        attack.kind = "ipm"
        [[vary.scenarios]]
        network.num_byzantine = 6
        data.source = "b.npz"
    """)
    found = {
        (each.num_rounds, each.attack.kind, each.network.num_byzantine, each.data.source)
        for each in (episode.scenario for episode in draws(cflenv.load_scenario("inner/mix.toml")))
    }
    a, b = (str(here.resolve() / "inner" / name) for name in ("a.npz", "b.npz"))
    assert found == {(7, "ipm", 4, a), (7, "ipm", 4, "digits"), (7, "random", 6, b)}


def span(low, high, **rest):
    return {"low": low, "high": high, **rest}


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        (3, "expected a table of keys"),
        ({"network.radius": [1]}, "did you mean 'radius_m'"),
        ({"netwrok.radius_m": span(1, 2)}, "did you mean 'network'"),
        ({"radius_m": span(1, 2)}, "did you mean 'network.radius_m'"),
        ({"name": ["a"]}, "only a label"),
        ({RADIUS: 5}, "vary.network.radius_m: expected a list"),
        ({RADIUS: []}, "vary.network.radius_m: the list is empty"),
        ({RADIUS: span(2, 1)}, "reversed"),
        ({RADIUS: {"low": 1}}, "high: a value is required"),
        ({RADIUS: span(1, 2, step=1)}, "unknown key 'step'"),
        ({RADIUS: span(0, 2, log=True)}, "needs a positive low"),
        ({RADIUS: span(1, math.inf)}, "finite"),
        ({RADIUS: span(-1, 2)}, "must be at least 0"),
        ({RADIUS: span(1, 1e9)}, "the limit is 10,000,000"),
        ({RADIUS: [1, "far", 3]}, "got 'far'"),
        ({RADIUS: list(range(300))}, "the limit is 256 entries"),
        ({COUNT: span(0, 2.5)}, "valid integer"),
        ({COUNT: [True]}, "takes a number"),
        ({"attack.scale": span(1, 2)}, "vary.attack.scale takes a list and no range"),
        ({KIND: ["ipm", "alei"]}, "did you mean 'alie'"),
        ({KIND: ["ipm", "random"], "attack.scale": [1]}, "'ipm' has no key 'scale'"),
        ({"attack": ["ipm"]}, "to choose a kind, set attack.kind"),
        ({"attack": [{"kind": "ipm"}], "held_out": {KIND: ["alie"]}}, "drawn both by itself"),
        ({"network": [{"num_byzantine": 1}]}, "an entry of its own"),
        (
            {"mobility.min_speed_mps": span(1, 6), "mobility.max_speed_mps": span(5, 30)},
            "min_speed_mps exceeds max_speed_mps",
        ),
        ({"mobility.kind": ["manhattan"], "mobility.max_speed_mps": span(5, 3e4)}, "crossings"),
        ({"clock.compute_s": [0.1, 5]}, "do not fit in network.round_s"),
        ({"links.kind": ["ring"], COUNT: [1, 2]}, "places for absent attackers"),
        ({"num_rounds": [100, 50]}, "num_rounds is 100 in one and 50"),
        ({"network.num_honest": [9]}, "network.num_honest is 8"),
        ({"held_out": {"network.num_neighbors": [3]}}, "network.num_neighbors is 6"),
        ({"attack.links": ["all", "policy"]}, "number of agents"),
        ({"observation.kind": ["full", "yang"]}, "observation is"),
        ({"action.kind": ["scores", "binary"]}, "action is"),
        ({"attack.start_round": range(20), "attack.quiet_rounds": range(20)}, "400 combinations"),
        ({KIND: ["ipm", "alie"], "held_out": {KIND: ["alie"]}}, "overlaps what training plays"),
        ({"held_out": {KIND: ["random"]}}, "overlaps"),
        ({"held_out": {RADIUS: span(900, 1100)}}, "overlaps"),
        ({RADIUS: span(1, 5), "held_out": {RADIUS: [5]}}, "overlaps"),
        ({RADIUS: span(1, 5), "held_out": {RADIUS: span(4, 9)}}, "overlaps"),
        ({COUNT: span(1, 5), "held_out": {COUNT: span(5, 9)}}, "overlaps"),
        (
            {"attack": [{"kind": "ipm"}], "held_out": {"attack": [{"kind": "ipm", "strength": 2}]}},
            "overlaps",
        ),
        ({"scenarios": [{KIND: "ipm"}, {"vary.held_out": {KIND: ["ipm"]}}]}, "overlaps"),
        ({"scenarios": []}, "expected 1 to 256 scenarios"),
        ({"scenarios": ["small"]}, "vary.scenarios.0: expected a table"),
        ({"scenarios": [{}, {"num_rounds": 5}]}, "num_rounds is 100 in one and 5"),
        ({"scenarios": [{"vary.scenarios": [{}]}]}, "cannot hold another"),
        ({"held_out": {"scenarios": [{}]}}, "only keys can be held out"),
    ],
)
def test_what_cannot_be_played_is_refused_with_its_cause(vary, message):
    with pytest.raises(cflenv.ScenarioError, match=re.escape(message)):
        varying(vary)
    with pytest.raises(cflenv.ScenarioError, match=re.escape(message)):
        cflenv.Scenario.from_dict({"vary": vary})


def test_held_out_numbers_may_start_where_training_ends():
    scenario = varying({RADIUS: span(1, 5), "held_out": {RADIUS: span(5, 9)}})
    assert min(each.drawn[RADIUS] for each in draws(scenario, evaluation=True)) > 5


def test_overrides_can_make_listed_scenarios_fit():
    listed = ["small", {"num_rounds": 5}]
    assert cflenv.load_scenario(listed, {"num_rounds": 9}).num_rounds == 9


def test_differences_are_in_what_is_drawn(wild):
    assert not differences(wild, varying(wild.vary.written(), {"attack.reported_loss": "forged"}))
    assert differences(wild, wild.override({RADIUS: 5})) == {f"vary.{RADIUS}": span(700, 1300)}
    assert set(differences(wild, wild.override({"vary.held_out": {}}))) == {"vary.held_out"}
    lists = [cflenv.load_scenario(["small", {"name": name, KIND: "ipm"}]) for name in "ab"]
    assert not differences(*lists)
    assert differences(lists[0], cflenv.Scenario()) == {
        "vary.scenarios": [{}, flat_attack(cflenv.load_scenario({KIND: "ipm"}))]
    }


def flat_attack(scenario):
    return {f"attack.{key}": value for key, value in scenario.attack.table().items()}


def test_epsilon_is_that_of_the_worst_episode():
    def spent(overrides):
        return cflenv.epsilon({"privacy.clip_norm": 1} | overrides)

    key = "privacy.noise_multiplier"
    assert spent({"vary": {key: [2, 3], "held_out": {key: [1]}}}) == spent({key: 1}) < math.inf
    assert cflenv.epsilon([{"privacy.clip_norm": 1, key: 1}, "small"]) == math.inf
