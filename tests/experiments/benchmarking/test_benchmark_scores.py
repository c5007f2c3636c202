"""The normalized score and its interquartile mean, on returns that are made up."""

import numpy as np
import pandas as pd
import pytest
from made_up import results_of

from cflenv.experiments.benchmarking.scores import interquartile_mean
from cflenv.experiments.common.statistics import estimate

NOISE = np.random.default_rng(0).normal(size=12)


def scenario(floor, top, **scores):
    """Each policy's returns, from its runs' scores. An episode shifts all of them alike."""
    levels = {name: floor + np.array(each) / 100 * (top - floor) for name, each in scores.items()}
    levels |= {"oracle": np.array([top]), "no_links": np.array([floor])}
    return {name: each[:, None] + NOISE for name, each in levels.items()}


def test_scores_and_their_interquartile_mean_are_those_of_a_plain_loop():
    scores = {"a": [10, 50, 90], "b": [-400, 60, 70], "c": [20, 30, 300], "d": [0, 40, 80]}
    returns = {
        name: scenario(-9 * size, size, ours=each, peeks=[95], fixed=[5])
        for size, (name, each) in enumerate(scores.items(), 1)
    }
    results = results_of(returns | {"flat": scenario(0, -1, ours=[1, 2, 3], peeks=[0], fixed=[0])})
    summary = results.summary.set_index(["scenario", "policy"])
    for name, each in scores.items():
        assert summary["score"][name].tolist() == pytest.approx([np.mean(each), 95, 5, 100, 0])
    ours, peeks, fixed, oracle, _ = results.overall.to_dict("records")
    assert ours["iqm"] == pytest.approx(np.mean(sorted(np.ravel(list(scores.values())))[3:9]))
    assert ours["iqm_low"] < ours["iqm"] < ours["iqm_high"]
    assert (fixed["iqm_low"], fixed["iqm_high"]) == pytest.approx((5, 5))
    assert (ours["rank"], peeks["rank"], fixed["rank"], ours["num_scenarios"]) == (1, 1, 2, 4)
    assert np.isnan(oracle["rank"])
    table = results.tables()[0]
    assert table.rows[-1][:4] == ["peeks", "centralized", "1", "95.0 [95.0, 95.0]"]
    assert table.notes[1:3] == [
        "Score (on a; b; c; d): the return, with no_links at 0 and oracle at 100.",
        "No score (on flat): oracle is not clearly above no_links, at -1 [-1, -1].",
    ]


def test_the_planner_is_the_reference_where_it_plays():
    with_planner = scenario(0, 10, ours=[50], planner=[200])
    results = results_of({"a": with_planner, "b": with_planner | {"planner": None}})
    ours = results.summary.query("policy == 'ours'")
    assert ours["score"].tolist() == pytest.approx([25, 50])
    assert ours["score_reference"].tolist() == ["planner", "oracle"]
    assert results.overall.set_index("policy")["iqm"].isna().to_dict() == {
        "ours": False,
        "planner": True,
        "oracle": False,
        "no_links": False,
    }


@pytest.mark.parametrize(
    ("returns", "reason"),
    [
        # Its interval leaves out 0, but is too wide to divide by.
        (
            {"oracle": [NOISE + 0.6], "no_links": [0 * NOISE]},
            r"not clearly above no_links, at \S+ \[\+",
        ),
        ({"oracle": [[9]], "no_links": [[0]]}, "one episode"),
        ({"oracle": [NOISE]}, "no_links did not play"),
        ({"oracle": None, "no_links": [NOISE]}, "neither planner nor oracle"),
    ],
)
def test_a_score_without_clear_anchors_is_left_out_with_the_reason(returns, reason):
    results = results_of({"a": returns})
    (table,) = results.tables()
    assert results.summary["score"].isna().all()
    assert "score [95%]" not in table.header
    assert pd.Series(table.notes).str.contains(reason).sum() == 1


def test_scenarios_weigh_the_same_whatever_their_numbers_of_runs():
    anchors = np.zeros(1), np.full(1, 100)
    assert interquartile_mean(np.zeros(6), *anchors, np.full(2, 80), *anchors) == 40


def test_the_stratified_interval_covers_the_true_interquartile_mean():
    rng, covered = np.random.default_rng(0), []
    anchors = [pd.DataFrame(np.full((1, 5), each)) for each in (0, 100)]
    for _ in range(100):
        samples = []
        # The scores are symmetric about 50. Drawn across scenarios, intervals would all cover it.
        for index, level in enumerate([20, 45, 55, 80]):
            values = level + 8 * rng.normal(size=(3, 1)) + 4 * rng.normal(size=(3, 5))
            samples += [pd.DataFrame(values, index=3 * index + np.arange(3)), *anchors]
        found = estimate(interquartile_mean, *samples, num_resamples=200)
        covered.append((found.low < 50 < found.high, found.high - found.low))
    share, width = np.mean(covered, 0)
    assert share >= 0.89  # 3 standard errors below 0.95
    assert width < 20
