import numpy as np
import pandas as pd

from cflenv.experiments.reproductions import meta, odeyomi


def test_a_network_converges_when_its_last_device_stays_near():
    worst = [[0.01, 0.01, 0.01], [0.01, 0.2, 0.01], [0.2, 0.01, 0.2], [0.01, 0.01, np.nan]]
    distance = np.stack([worst, np.zeros((4, 3))], -1)
    run = odeyomi.Run(odeyomi.PANELS[0], distance, distance, distance)
    assert run.rounds().tolist() == [1, 3, 4, 4]
    assert run.converged == 0.5


def test_robust_rules_end_nearer_than_averaging(tmp_path):
    verdicts = odeyomi.reproduce(tmp_path, quick=True).set_index("claim")["verdict"]
    assert verdicts["ATC fails with one or two attackers"] == "reproduced"
    assert len(list(tmp_path.glob("figure_?.png"))) == 5
    table = pd.read_csv(tmp_path / "convergence.csv").query("num_attackers > 0 and beta == 1")
    distance = table.groupby("rule")["final_distance"].max()
    assert distance[odeyomi.ROBUST].max() < 0.15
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
