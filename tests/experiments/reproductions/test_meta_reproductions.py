from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from cflenv.experiments.evaluation.rollout import play
from cflenv.experiments.reproductions import meta, odeyomi
from cflenv.experiments.reproductions.odeyomi_panels import PANELS, ROBUST, Panel, Run, play_panel
from cflenv.experiments.reproductions.odeyomi_readings import rankings
from cflenv.experiments.reproductions.odeyomi_regret import bound, decay, share_of_bound


def test_a_network_converges_when_its_last_device_stays_near():
    worst = [[0.01, 0.01, 0.01], [0.01, 0.2, 0.01], [0.2, 0.01, 0.2], [0.01, 0.01, np.nan]]
    distance = np.stack([worst, np.zeros((4, 3))], -1)
    run = Run(PANELS[0], distance, distance, distance)
    assert run.rounds().tolist() == [1, 3, 4, 4]
    assert run.converged == 0.5


def test_devices_can_agree_before_they_settle_and_settle_in_the_wrong_place():
    norm = np.array([[[0.0, 1.0], [0.5, 0.5], [0.7, 0.7], [0.7, 0.72]]])
    run = Run(PANELS[0], norm, norm, norm)
    times = [run.rounds(error).item() for error in ("consensus", "settling", "distance")]
    assert times == [2, 3, 5]


def test_the_zero_start_plays_the_presets_episode():
    *_, (_, step) = play("nearest", PANELS[8].scenario(3), range(2))
    run = play_panel(PANELS[8], range(2), 3)
    np.testing.assert_allclose(run.distance[:, -1], step.info["distance"], rtol=1e-6)


def test_each_device_draws_its_own_start():
    # Devices that all but stand still, and keep to themselves, show where they began.
    still = Panel(1, "mean", 0, 1, None, gamma=10**6, start="positive", self_weight=1)
    norm = play_panel(still, range(50), 1).norm[:, 0]
    assert norm.std(-1).min() > 0.05
    assert np.square(norm).mean() == pytest.approx(1, abs=0.1)  # 3 · 1/3; 4 standard errors


def test_mirroring_the_start_reverses_the_order_of_the_screenings():
    def without_centerpoints(panel):
        # They take most of the time, and are not compared here.
        rule = "mean" if panel.rule == "centerpoint" else panel.rule
        return play_panel(replace(panel, rule=rule), range(20), 60 if panel.figure == 2 else 1)

    table = rankings(without_centerpoints, [("positive", 16, "all"), ("negative", 16, "all")])
    rows = table.query("figure == 2 and error == 'distance' and tolerance == 0.05")
    assert rows["modified_beats_conventional"].tolist() == [True, False]
    assert np.sign(rows["conventional"] - rows["modified"]).tolist() == [1, -1]


def test_level_regret_has_no_decay_and_outgrows_the_bound():
    panel, t = PANELS[0], np.arange(1, 1001)
    np.testing.assert_allclose(bound(panel, 1000), 2 / t)
    assert decay(bound(panel, 1000)) == pytest.approx(-1)
    regret = 0.02 * t[None, :, None]
    run = Run(panel, regret, regret, regret)
    assert decay(run.regret_per_round) == pytest.approx(0, abs=1e-9)
    assert share_of_bound(run) == pytest.approx(20 / (2 * (np.log(1000) + np.euler_gamma)), 1e-3)


def test_robust_rules_end_nearer_than_averaging(tmp_path):
    verdicts = odeyomi.reproduce(tmp_path, quick=True).set_index(["start", "claim"])["verdict"]
    assert verdicts["zero", "ATC fails with one or two attackers"] == "reproduced"
    assert len(list(tmp_path.glob("figure_?.png"))) == 5
    table = pd.read_csv(tmp_path / "convergence.csv")
    table = table.query("start == 'zero' and num_attackers > 0 and beta == 1")
    distance = table.groupby("rule")["final_distance"].max()
    assert distance[ROBUST].max() < 0.15
    assert distance["mean"] > 1


def test_every_learner_trains_on_the_same_number_of_samples():
    for name, candidates in meta.CANDIDATES.items():
        unused = 2 if name == "sgd, decaying step" else 1
        assert {each.samples_per_round // unused for each in candidates} == {meta.SAMPLES_PER_ROUND}


def test_gains_are_measured_against_sgd_with_the_same_adaptation(tmp_path):
    table = meta.reproduce(tmp_path, quick=True).query("adaptation == 'same'")
    assert table["adaptation_rate"].nunique() == 1
    for _, rows in table.set_index("learner").groupby("tasks"):
        gains = rows["accuracy"] - rows["accuracy"]["sgd"]
        np.testing.assert_allclose(rows["gain"], gains, atol=1e-6)
        assert gains.abs().max() > 0
