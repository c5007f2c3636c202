"""Intervals over episodes and training runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from cflenv.experiments.common.statistics import bootstrap_interval, estimate, lead, mean


def runs(values, name="ours"):
    return pd.DataFrame(values, index=[f"{name} {each}" for each in range(len(values))])


def half_width(found):
    return (found.high - found.low) / 2


def test_one_run_gets_the_plain_bootstrap_of_its_episodes():
    first, second = np.random.default_rng(0).exponential(size=(2, 1, 30))
    assert estimate(mean, runs(first))[1:] == bootstrap_interval(first[0])
    paired = estimate(lead, runs(first), runs(second, "other"))
    assert paired[1:] == pytest.approx(bootstrap_interval((first - second)[0]))


def test_without_noise_in_the_episodes_it_is_students_interval():
    means = stats.norm.ppf(np.linspace(0.1, 0.9, 6))
    found = estimate(mean, runs(means[:, None].repeat(4, 1)))
    student = stats.ttest_1samp(means, 0).confidence_interval()
    assert half_width(found) == pytest.approx(half_width(student), rel=0.04)


def test_a_gap_between_two_methods_has_welchs_interval_whatever_the_episodes_share():
    first, second = np.linspace(2, 4, 5), np.linspace(-2, 2, 7)
    shared = 100 * np.random.default_rng(0).normal(size=20)
    found = estimate(lead, runs(first[:, None] + shared), runs(second[:, None] + shared, "other"))
    welch = stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert found.value == pytest.approx(3)
    assert half_width(found) == pytest.approx(half_width(welch), rel=0.05)


def test_the_variances_of_runs_and_episodes_add_up():
    by_run, by_episode = np.random.default_rng(0).normal(size=(2, 60))
    found = estimate(mean, runs(by_run[:, None] + by_episode), num_resamples=4000)
    expected = 1.96 * np.hypot(stats.sem(by_run), stats.sem(by_episode))
    assert half_width(found) == pytest.approx(expected, rel=0.05)


def test_the_same_runs_on_two_scenarios_are_paired():
    values = np.random.default_rng(0).normal(size=(3, 1)).repeat(5, 1)
    assert estimate(lead, runs(values + 1), runs(values)) == pytest.approx((1, 1, 1))
    assert half_width(estimate(lead, runs(values + 1), runs(values, "other"))) > 0.5


@pytest.mark.parametrize("run_spread", [5, 0.3])
def test_three_runs_cover_the_truth_where_their_episodes_alone_do_not(run_spread):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        values = run_spread * rng.normal(size=(3, 1)) + rng.normal(size=20)
        values += 0.3 * rng.normal(size=(3, 20))
        samples = runs(values), runs(values.mean(0, keepdims=True))
        found = [estimate(mean, each, num_resamples=200) for each in samples]
        covered.append([each.low < 0 < each.high for each in found])
    with_runs, without = np.mean(covered, 0)
    assert 0.9 <= with_runs <= 0.99  # 3 standard errors around 0.95
    assert without < 0.88


def test_a_diverged_run_leaves_no_interval():
    assert np.isnan(estimate(mean, runs([[1, np.inf], [2, 3]]))[1:]).all()
