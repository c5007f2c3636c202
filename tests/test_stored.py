"""What users stored with a release still opens, and presets still play the same episodes."""

import json
import pkgutil
import shutil
from pathlib import Path

import pandas as pd
import pytest

import cflenv
from cflenv.experiments import benchmark, evaluate, sweep, train
from cflenv.experiments.evaluation.rollout import play
from cflenv.policies import load_policy
from cflenv.policies.baselines.simple import Nearest
from cflenv.policies.differences import differences
from cflenv.scenario import presets

STORED = Path(__file__).parent / "stored"
RUN = STORED / "run_v1"


@pytest.mark.parametrize(("folder", "layer"), [("run_v1", "rank"), ("gcn_v1", "plain_gcn")])
def test_a_version_1_scenario_and_checkpoint_give_their_stored_ratings(folder, layer):
    scenario = cflenv.load_scenario(RUN / "scenario.toml")
    assert (scenario.num_rounds, scenario.model.hidden) == (4, (5,))
    policy, seen = load_policy(STORED / folder, scenario), cflenv.batched_env(scenario).reset(0)
    logits = policy.logits({key: each[0] for key, each in seen.items()})
    stored = json.loads((STORED / folder / "result.json").read_text())
    assert policy.layer == layer
    assert logits[0].tolist() == pytest.approx(stored["logits"], rel=1e-3)


def test_a_version_1_checkpoint_plays_its_stored_episode():
    stored = json.loads((RUN / "result.json").read_text())
    assert evaluate(RUN, seeds=[0])["return"][0] == pytest.approx(stored["return"], rel=1e-3)


def test_what_an_sb3_zip_file_names_is_still_there():
    for name in ("cflenv.policies.gnn:GNNPolicy", "cflenv.experiments.teamwork:TeamBuffer"):
        assert pkgutil.resolve_name(name).__module__ == name.partition(":")[0]


def test_a_version_1_file_of_a_preset_is_still_that_preset():
    """It spells out the bandwidth, which the preset leaves to follow the model."""
    for name, bandwidth_hz in {"private": 83_550, "meta": 41_775}.items():
        preset = cflenv.load_scenario(name)
        table = preset.to_dict() | {"radio": {"bandwidth_hz": bandwidth_hz}}
        assert differences(cflenv.Scenario.from_dict(table), preset) == {}
    assert differences(preset.override({"radio.bandwidth_hz": 83_550}), preset) == {
        "radio.bandwidth_hz": 83_550
    }


def test_a_version_1_run_resumes(tmp_path):
    shutil.copytree(RUN, tmp_path / "run")
    rows = []
    train(
        RUN / "scenario.toml",
        tmp_path / "run",
        steps=400,
        num_networks=1,
        ppo_settings=json.loads((RUN / "policy.json").read_text())["origin"]["ppo_settings"],
        report=rows.append,
    )
    assert [row["steps"] for row in rows] == [400]


@pytest.mark.usefixtures("here", "no_report")
def test_version_1_results_open_and_keep_their_columns_and_keys():
    stored = STORED / "results_v1"
    about = json.loads((stored / "benchmark.json").read_text())
    scenario = cflenv.Scenario.from_dict(about["scenarios"]["small"]["default"])
    policies = [cell["policy"] for cell in about["cells"]]
    benchmark(policies, scenario, seeds=about["seeds"], num_tests=about["num_tests"], out="new")
    sweep(scenario, "swept", seeds=[0], steps=1, num_networks=1)
    shutil.copy("swept/sweep.csv", "new")
    assert about.keys() <= json.loads(Path("new/benchmark.json").read_text()).keys()
    for name in ("summary.csv", "episodes.csv", "rounds.csv", "sweep.csv"):
        old, new = pd.read_csv(stored / name), pd.read_csv(Path("new", name))
        assert len(old) == len(new)
        assert old.dtypes.equals(new[old.columns].dtypes)


def first_rewards(name):
    scenario = cflenv.load_scenario(name)
    steps = play(Nearest(num_links=3), scenario, [0])
    return [float(next(steps)[1].rewards.mean()) for _ in range(3)]


@pytest.mark.usefixtures("both_forms")
@pytest.mark.parametrize("name", presets())
def test_a_preset_plays_its_stored_episode(name):
    stored = json.loads((STORED / "episodes.json").read_text())
    assert first_rewards(name) == pytest.approx(stored[name], rel=2e-3)
