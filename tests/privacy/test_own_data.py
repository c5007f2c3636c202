"""Leakage on data and models that the built-in law does not cover."""

import numpy as np
import pytest
import torch
from scenarios import tiny

import cflenv
from cflenv.experiments import evaluate
from cflenv.experiments.leakage.audit import audit
from cflenv.simulation import calibration


def table(overrides=None, seed=0):
    """Labels that only memory can predict."""
    generator = np.random.default_rng(seed)
    x, y = generator.normal(50, 9, (240, 20)), generator.integers(2, size=240)
    data = cflenv.Dataset(x[:100], y[:100], x[100:], y[100:])
    network = {"num_honest": 3, "num_byzantine": 0}
    return tiny({"data.source": data, "network": network, "model.hidden": [16]} | (overrides or {}))


def test_a_calibrated_score_follows_real_attacks_on_a_table(monkeypatch, tmp_path):
    monkeypatch.setattr(calibration, "ITERATIONS", 40)
    scenario = table({"learner.batch_size": 1, "num_rounds": 2})
    found = audit("nearest", scenario, tmp_path, seeds=[0], iterations=40).set_index("attack")
    assert found.loc["analytic", "leakage"] > 0.95
    assert found.loc["fast score", "leakage"] > 0.9


def test_a_law_is_fitted_once_for_each_content(monkeypatch, tmp_path):
    monkeypatch.setenv("CFLENV_DATA", str(tmp_path))
    laws = [
        cflenv.batched_env(each).simulation.protocol.law
        for each in (table(), table({"radio.max_power_w": 1.0}), table(seed=1))
    ]
    assert laws[0] == laws[1] != laws[2]
    paths = list(tmp_path.glob("leakage/*.json"))
    assert len(paths) == 2
    for path in paths:
        path.write_text("{")
    assert cflenv.batched_env(table()).simulation.protocol.law == laws[0]


def test_a_cnn_on_color_images_reports_leakage(monkeypatch):
    monkeypatch.setattr(calibration, "ITERATIONS", 20)
    pixels = np.random.default_rng(0).integers(256, size=(60, 8, 8, 3), dtype=np.uint8)
    data = cflenv.Dataset(pixels, np.arange(60) % 2, pixels[:4], [0, 1, 0, 1])
    scenario = tiny(
        {"data.source": data, "model": {"kind": "cnn", "channels": [2]}, "num_rounds": 2}
    )
    scenario = scenario.override({"learner": {"kind": "sgd", "batch_size": 1}})
    assert 0.1 < evaluate("nearest", scenario, [0])["leakage"][0] <= 1


@pytest.mark.parametrize("learner", [{"kind": "adam"}, {"kind": "sgd", "momentum": 0.9}])
def test_an_optimizers_state_hides_nothing(learner):
    scenario = table({"learner": learner | {"batch_size": 1}})
    found = audit("nearest", scenario, seeds=[0], attacks=["analytic"]).set_index("attack")
    assert found.loc["analytic", "leakage_per_link"] > 0.95


def test_membership_shows_once_a_model_has_memorized():
    def auc(rate):
        learner = {"kind": "sgd", "learning_rate": rate, "local_steps": 30, "batch_size": 8}
        found = audit("nearest", table({"learner": learner}), seeds=range(3), attacks=["analytic"])
        return found.set_index("attack").loc["membership", "auc"]

    with torch.no_grad():
        assert auc(1e-9) == pytest.approx(0.5, abs=0.08)
        assert auc(0.4) > 0.65
