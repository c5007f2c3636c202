"""The fast score, its fit, and the audit."""

from itertools import count

import numpy as np
import pandas as pd
import pytest
import torch
from privacy_helpers import LOSSLESS, OPEN, every_other_round, played
from scenarios import tiny

import cflenv
from cflenv.experiments import evaluate
from cflenv.experiments.leakage import calibration, controls, trials
from cflenv.experiments.leakage.audit import audit
from cflenv.experiments.reproductions.privacy import reproduce
from cflenv.privacy.law import LAWS, Law

FAST = {"privacy.kind": "estimate"}


def leakages(overrides, **options):
    return torch.stack([step.info["leakage"] for _, step in played(overrides | FAST, **options)])


def attacked(batch_size, situations, sample, iterations):
    overrides = trials.learner("bayes", batch_size)
    trial = trials.Trial("test", overrides, situations=situations, samples=[sample])
    return calibration.agreement(trial.run(count(1000), evaluation=True, iterations=iterations))


def test_it_follows_the_real_attacks_on_unseen_episodes():
    situations = ("honest links", "every other round", "poisoned")
    result = attacked(4, situations, trials.Sample((0, 1, 3), 2, 2), 150)
    assert result["links"] >= 25
    assert result["spearman"] > 0.7
    assert result["mean_absolute_error"] < 0.15


def test_it_is_unbiased_in_the_first_round_between_the_fitted_batch_sizes():
    result = attacked(6, ["honest links"], trials.Sample((0,), 32, 1), 300)
    assert abs(result["bias"]) < calibration.MAX_SHORTFALL


@pytest.mark.parametrize("law", LAWS.values(), ids=LAWS)
def test_no_obstacle_raises_it_and_without_a_signal_it_is_zero(law):
    axes = torch.linspace(1, 0, 41), torch.arange(1.0, 150), torch.tensor([0, 1, 9, 99, 1e6])
    grid = [each.contiguous() for each in torch.meshgrid(*axes, indexing="ij")]
    scores = torch.stack([law(*grid, num_units) for num_units in (64, 16, 1)])
    assert all(scores.diff(dim=axis).max() <= 1e-6 for axis in range(3))
    assert scores[:2].diff().max() <= 1e-6
    assert not scores[:, -1].any()


def test_larger_batches_hidden_inputs_and_noise_all_lower_it():
    exposed = leakages(OPEN).mean()
    assert leakages(OPEN | {"learner.batch_size": 1}).min() > 0.95
    assert leakages(OPEN | {"learner.batch_size": 16}).mean() < exposed - 0.2
    assert leakages(OPEN | {"links.kind": "ring"})[1:].mean() < exposed - 0.05
    noise = {"privacy.clip_norm": 1.0, "privacy.noise_multiplier": 0.1}
    assert leakages(OPEN | noise).mean() < 0.1


def test_linking_every_other_round_leaks_like_a_double_batch():
    pair = LOSSLESS | {"network.num_honest": 2, "network.num_byzantine": 0}
    skipping = leakages(pair | {"learner.batch_size": 2}, act=every_other_round)
    steady = leakages(pair | {"learner.batch_size": 4}, act=lambda _, shape: torch.ones(shape))
    assert not skipping[::2].any()
    assert skipping[1::2].allclose(steady[1::2], atol=1e-3)


def test_collusion_raises_it():
    everyone = LOSSLESS | {"network.num_byzantine": 0, "network.num_curious": 8}
    assert leakages(everyone | {"privacy.collusion": True}).mean() > leakages(everyone).mean()


@pytest.mark.parametrize(
    "overrides",
    [
        {"attack.scale": 1e30, "aggregation.discard_malformed": False},
        {"attack.kind": "dissensus", "aggregation.kind": "trimmed_mean"},
        {"links.kind": "clusters", "clock.kind": "event", "attack.start_round": 1},
        {"network.num_honest": 1, "network.num_byzantine": 0, "links.kind": "complete"},
    ],
)
def test_it_stays_in_bounds(overrides):
    scores = leakages(overrides, seeds=(0, 1))
    assert ((scores >= 0) & (scores <= 1)).all()


@pytest.mark.parametrize("overrides", [{"model.kind": "cnn"}, {"model.hidden": [65]}])
def test_outside_its_range_it_is_calibrated(overrides):
    assert cflenv.batched_env(tiny(overrides)).simulation.protocol.law
    assert cflenv.batched_env(tiny()).simulation.protocol.law is None


def test_extrapolation_is_opt_in():
    assert leakages(OPEN | {"model.hidden": [65], "privacy.extrapolate": True}).max() < 1


def test_the_fit_finds_a_known_law():
    rng = np.random.default_rng(0)
    clarity, (samples, round) = rng.uniform(0.2, 1, 200), rng.integers(2, 65, (2, 200))
    width, others = np.array([1, 4] * 100), 1 / (1 / (samples - 1) + 0.02)
    faded = width ** (1 - 0.6 * np.log(1 + round) / np.log(100))
    crowd = np.exp(-4) * others**2 * (1 + round) ** 0.2 / faded**0.7
    blur = np.exp(-1) * (1 + others) ** 1.1 * (1 + round) ** 0.05 / faded**0.3
    strongest = 0.8 / (1 + crowd + blur * (1 / clarity - 1) ** 1.6)
    links = pd.DataFrame({"clarity": clarity, "num_samples": samples, "round": round})
    laws = calibration.fit(links.assign(num_units=16 * width, strongest=strongest, learner="sgd"))
    assert laws == {"sgd": Law(0.8, 0.02, 1.6, 0.6, -4, 2, 0.2, 0.7, -1, 1.1, 0.05, 0.3)}


def test_a_cells_error_is_taken_over_episodes():
    links = pd.DataFrame({"seed": [0, 0, 1, 1, 0], "round": [1, 2, 1, 2, 3], "strongest": 0.5})
    links = links.assign(estimate=[0.2, 0.2, 0.4, 0.4, 0.9], learner="sgd", batch_size=4)
    first, later = calibration.cells(links).itertuples()
    assert (first.links, first.bias, first.bias_error) == pytest.approx((4, -0.2, 0.1))
    assert (later.phase, later.bias) == ("rounds 3–9", pytest.approx(0.4))


def test_a_full_audit_gives_the_leakage_of_the_environment(tmp_path):
    real = {"privacy.kind": "dlg", "privacy.attacks": ["analytic"]}
    settings = {"seeds": [0, 1], "num_victims": 1000, "attacks": ["analytic"]}
    table = audit("clustered", tiny(), tmp_path, **settings).set_index("attack")
    assert list(table.index[-2:]) == ["fast score", "real attack"]
    for row, overrides in [("fast score", FAST), ("real attack", real)]:
        expected = evaluate("clustered", tiny(overrides), [0, 1])["leakage"].mean()
        assert table.loc[row, "leakage"] == pytest.approx(expected, abs=1e-5)
    assert (tmp_path / "reconstructions.png").stat().st_size > 10_000


def test_an_audit_checks_the_extrapolated_score():
    scenario = tiny(OPEN | FAST | {"model.hidden": [65], "privacy.extrapolate": True})
    table = audit("nearest", scenario, seeds=[0], num_victims=1000, attacks=["analytic"])
    expected = evaluate("nearest", scenario, [0])["leakage"].item()
    assert table.set_index("attack").loc["fast score", "leakage"] == pytest.approx(expected)


def test_an_audit_without_links_finds_nothing():
    assert audit("no_links", tiny(), seeds=[0])["leakage"].tolist() == [0, 0]


def test_the_plain_loop_that_we_race_against_works():
    table = controls.speed(4).set_index("attack")
    assert table.loc["plain L-BFGS loop", "reached"] > 0


def test_the_quick_reproduction(tmp_path):
    table = reproduce(tmp_path, quick=True)
    assert table["leakage"].between(0, 1).all()
    assert np.isfinite(table["epsilon"]).tolist() == [False, True]
    control = pd.read_csv(tmp_path / "positive_control.csv")
    assert (control["analytic"] > 40).all()
    assert cflenv.load_scenario("private").learner.batch_size == 4
