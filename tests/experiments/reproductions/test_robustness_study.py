"""The robustness study: its bookkeeping, not its findings."""

import pandas as pd
import pytest
from rule_bench import built_in

from cflenv.aggregation import Rule
from cflenv.attacks import Attack
from cflenv.experiments.reproductions import robustness, robustness_matches
from cflenv.experiments.reproductions.robustness_matches import ATTACKS, GRIDS, Arena, learns_alone


def test_the_study_covers_every_rule_and_attack():
    assert set(GRIDS) - {"alone"} == set(built_in(Rule)) - {"centerpoint"}
    assert {Attack.build(table).kind for table in ATTACKS.values()} == set(built_in(Attack))
    assert all(Rule.build(table) for grid in GRIDS.values() for table in grid)


def test_a_quick_run_reports_its_worst_cases_and_resumes(tmp_path, monkeypatch):
    verdict = robustness.reproduce(tmp_path, quick=True)
    matches = pd.read_csv(tmp_path / "robustness-non-iid.csv").query("rule == 'guarded'")
    worst = verdict.set_index("case").loc["worst attack"]
    assert worst["attack"] == matches.set_index("attack")["accuracy"].idxmin()
    assert worst["gap"] == pytest.approx(worst["guarded"] - worst["its_accuracy"])
    assert (tmp_path / "robustness-iid.png").exists()
    monkeypatch.delattr(robustness_matches, "evaluate")
    pd.testing.assert_frame_equal(robustness.reproduce(tmp_path, quick=True), verdict)


def test_tuning_picks_the_best_worst_case(tmp_path, monkeypatch):
    scores = {0: [0.9, 0.2], 1: [0.5, 0.6], 2: [0.4, 0.9], 3: [0.8, 0.45]}

    def play(self, rule, attack):
        return pd.DataFrame({"accuracy": [scores[rule["b"]][attack]]})

    monkeypatch.setattr(Arena, "play", play)
    assert Arena(tmp_path, [0]).tune([{"b": b} for b in scores], [0, 1]) == {"b": 1}


@pytest.mark.parametrize("rule", [{"kind": "krum"}, {"kind": "oracle"}])
def test_skipped_matches_would_have_ended_alike(rule, tmp_path):
    arena = Arena(tmp_path, [0], {"num_rounds": 5})
    played = Arena(tmp_path, [0], {"num_rounds": 5, "aggregation": rule, "attack": ATTACKS["ipm"]})
    pd.testing.assert_frame_equal(arena.play(rule, "ipm"), played.play(rule, "ipm"))
    assert not learns_alone({"kind": "trimmed_mean"})
