"""Policies are chosen by a scenario's content, and results say what they were made for."""

import json
import shutil
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from scenarios import tiny

import cflenv
from cflenv.experiments import evaluate
from cflenv.policies import Baseline, load_policy, save_policy, shipped
from cflenv.policies.players import as_player
from cflenv.policies.shipped import nearest_preset, pretrained_folder, tuned_baseline

RUN = Path(__file__).parents[2] / "stored/run_v1"


def test_a_renamed_copy_gets_its_presets_settings_and_a_borrowed_name_does_not(here):
    shutil.copy(files("cflenv.presets") / "private.toml", "mine.toml")
    copy, private, small = map(cflenv.load_scenario, ("mine.toml", "private", "small"))
    impostor = small.override({"name": "private"})
    assert tuned_baseline("trust", copy) == tuned_baseline("trust", private)
    assert tuned_baseline("trust", impostor) == tuned_baseline("trust", small)
    assert tuned_baseline("trust", small) != tuned_baseline("trust", private)
    assert [pretrained_folder(each).name for each in (copy, impostor)] == ["private", "small"]
    assert as_player("trust").made_for(copy) == "tuned for this scenario"
    assert as_player("pretrained").made_for(copy) == "trained for this scenario"


def test_the_nearest_preset_is_named_with_what_differs():
    row = evaluate("trust", cflenv.load_scenario("private", {"num_rounds": 2}), [0]).iloc[0]
    assert row["made_for"] == "tuned for private, which has num_rounds=100"
    assert json.loads(row["settings"])["num_links"] == 1
    city = as_player("pretrained").made_for(cflenv.load_scenario("city"))
    assert city.startswith("trained for vehicular, which has network.num_honest=8")


def test_a_preset_that_changes_is_not_said_to_be_tuned_for(monkeypatch):
    changed = cflenv.load_scenario("private", {"num_rounds": 7})
    monkeypatch.setattr(
        shipped, "_preset", lambda name: changed if name == "private" else cflenv.Scenario()
    )
    assert as_player("trust").made_for(changed) == "tuned for a scenario that has num_rounds=100"


def test_a_baselines_own_overrides_do_not_change_whose_settings_it_gets():
    class Probe(Baseline):
        mark: int = 0

        def overrides(self, scenario):
            return {
                "aggregation.kind": "balance",
                "attack.start_round": 20,
                "attack.reported_loss": "forged",
            }

        def begin(self, env):
            return lambda seen: seen["mutual"] * self.mark

    scenario = cflenv.load_scenario("small", {"num_rounds": 1})
    assert nearest_preset(scenario.override(Probe().overrides(scenario))) == "liars"
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(shipped._entries()["small"]["settings"], "probe", {"mark": 1})
        try:
            assert evaluate("probe", scenario, [0])["links"].item() > 0
        finally:
            del Baseline.kinds["probe"]


def test_a_scenario_with_data_in_memory_has_a_nearest_preset():
    samples, labels = np.eye(4), np.arange(4) % 2
    data = cflenv.Dataset(samples, labels, samples, labels)
    assert nearest_preset(cflenv.load_scenario("private", {"data.source": data})) == "private"


def test_a_run_plays_its_own_scenario_unless_another_is_named(command, here):
    own = evaluate(RUN, RUN / "scenario.toml", [0])
    assert evaluate(RUN, seeds=[0]).equals(own)
    assert own["made_for"].item() == "trained for this scenario"
    shutil.copytree(RUN, "run")
    line = "evaluate --policy run --policy nearest --seeds 1 --json"
    assert json.loads(command(line)[1])[0]["return"] == pytest.approx(own["return"].item())
    shorter = json.loads(command(f"{line} --set num_rounds=2")[1])[0]
    assert shorter["made_for"] == "trained for a scenario that has num_rounds=4"

    save_policy(load_policy(RUN), "other", {"scenario": tiny({"num_rounds": 3}).to_dict()})
    code, _, err = command(f"{line} --policy other")
    assert code == 1
    assert "run was trained with num_rounds=4, and other with num_rounds=3" in err


def test_a_run_whose_scenario_does_not_load_plays_only_a_named_one(here):
    save_policy(load_policy(RUN), "run", {"scenario": {"reward": {"kind": "from_a_plugin"}}})
    with pytest.raises(ValueError, match=r"from_a_plugin.*load the plugin"):
        evaluate("run")
    assert "trained for another scenario" in evaluate("run", tiny(), [0])["made_for"].item()
