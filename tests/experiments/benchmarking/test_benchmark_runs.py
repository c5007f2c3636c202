"""Several training runs under one label."""

import json
import shutil

import pandas as pd
import pytest
from scenarios import tiny

from cflenv.experiments import benchmark, evaluate, sweep
from cflenv.experiments.benchmarking.runner import FailedJobsWarning

pytestmark = pytest.mark.usefixtures("no_report")

GRID = {"num_rounds": [1, 2]}
QUICK = {"seeds": range(2), "num_tests": 1, "baselines": False, "tune": False}


def asks(share):
    return lambda seen: seen["mutual"] * (seen["gain"].argsort().argsort() < share * 6) - 0.5


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    settings = {"n_steps": 2, "batch_size": 16, "n_epochs": 1}
    options = {"seeds": [0, 1], "steps": 1, "num_networks": 1, "ppo_settings": settings}
    sweep(tiny(), folder / "before", grid=GRID, **options)
    return (folder / "before").rename(folder / "moved")


def test_runs_are_one_row_whose_interval_covers_their_spread():
    runs, scenario = [asks(0), asks(0.5), asks(1)], tiny({"num_rounds": 2})
    results = benchmark({"ours": runs, "alone": "no_links"}, scenario, **QUICK)
    alone = pd.concat(evaluate(run, scenario, range(2)) for run in runs)
    episodes, ours = results.episodes.query("policy == 'ours'"), results.summary.iloc[0]
    assert episodes["return"].tolist() == alone["return"].tolist()
    assert episodes["run"].tolist() == [0, 0, 1, 1, 2, 2]
    assert results.summary[["num_runs", "num_seeds"]].to_numpy().tolist() == [[3, 2], [1, 2]]
    for metric in ("return", "accuracy"):
        means = episodes.groupby("run")[metric].mean()
        assert ours[metric] == pytest.approx(alone[metric].mean())
        assert ours[f"{metric}_low"] < means.min() < means.max() < ours[f"{metric}_high"]
    assert (ours["gap_low"], ours["gap_high"]) == (0, 0)
    assert {"runs", "accuracy [95%]"} < set(results.tables()[0].header)
    assert ours["score_left_out"] == "neither planner nor oracle played"


def test_one_run_fails_or_marks_them_all():
    def peeks(seen):
        return seen["gain"] - seen["gain"].mean(0)

    policies = {"fails": [asks(1), lambda seen: None], "peeks": [asks(1), peeks]}
    with pytest.warns(FailedJobsWarning, match="1 of 2 cells"):
        summary = benchmark(policies, tiny({"num_rounds": 1}), **QUICK).summary
    assert summary["num_runs"].tolist() == [0, 2]
    assert summary["centralized"].tolist() == [False, True]


def test_runs_can_be_given_by_scenario():
    none, scenario = asks(0), tiny({"num_rounds": 1})
    policies = {"ours": {"a": none, "b": [asks(1), none]}}
    episodes = benchmark(policies, {"a": scenario, "b": scenario}, **QUICK).episodes
    assert episodes["run"].tolist() == [0, 0, 1, 1, 0, 0]
    assert (episodes["links"] > 0).equals(episodes["run"] == 1)
    with pytest.raises(ValueError, match="no run for the scenario c"):
        benchmark(policies, {"c": scenario}, **QUICK)


def test_each_variant_is_played_by_the_runs_that_were_trained_for_it(command, here, swept):
    line = "benchmark --scenario tiny.toml --grid num_rounds=2,1 --seeds 1 --workers 1 --json"
    code, out, _ = command(f"{line} --no-baselines --policy ours={swept} --out a")
    assert code == 0
    rows = [(row["num_runs"], row["made_for"]) for row in json.loads(out)]
    assert rows == [(2, "trained for this scenario")] * 2
    sources = [
        cell["source"] for cell in json.loads((here / "a/benchmark.json").read_text())["cells"]
    ]
    assert sources == [str(swept / f"num_rounds-{n}_seed-{s}") for n in (2, 1) for s in (0, 1)]

    listed = " ".join(f"--policy ours={each}" for each in sources)
    _, again, err = command(f"{line} --no-baselines {listed} --out a")
    assert again == out
    assert "4 of 4 jobs are already done" in err


def test_runs_that_would_mislead_are_refused(swept, tmp_path):
    run = swept / "num_rounds-1_seed-0"
    (tmp_path / "begun").mkdir()
    (tmp_path / "begun/.sweep").touch()
    for runs, cause in [
        (swept, "trained with num_rounds=2 and others not"),
        ([run, shutil.copytree(run, tmp_path / "copy")], "copy is given twice"),
        ([run, "trust"], "baseline has no training runs"),
        (tmp_path / "begun", "unfinished"),
        ([], "no run"),
    ]:
        with pytest.raises(ValueError, match=cause):
            benchmark({"ours": runs}, tiny(), **QUICK)
    with pytest.raises(TypeError, match="need a label"):
        benchmark([[run], "trust"], tiny(), **QUICK)
