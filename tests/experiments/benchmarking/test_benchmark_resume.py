"""What is reused, what is not, and that neither changes a result."""

import functools

import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenarios import tiny

from cflenv.experiments import benchmark, evaluate, sweep, train
from cflenv.experiments.benchmarking.fingerprints import fingerprint
from cflenv.experiments.benchmarking.runner import FailedJobsWarning

pytestmark = pytest.mark.usefixtures("here", "no_report")

FILES = ("summary.csv", "episodes.csv", "rounds.csv", "benchmark.json", "tables.tex")
QUICK = {"steps": 1, "num_networks": 1, "ppo_settings": {"n_steps": 4, "batch_size": 32}}


def num_computed(policies, scenario="tiny.toml", **options):
    reports = []
    options = {
        "seeds": [0],
        "baselines": False,
        "num_tests": 1,
        "tune": False,
        "out": "a",
    } | options
    results = benchmark(policies, scenario, report=lambda *each: reports.append(each), **options)
    assert results.failures.empty
    return len(reports) - 1


def test_a_stopped_run_resumes_to_the_same_files(here):
    def stop(num_done, num_jobs):
        if num_done == 2:
            raise KeyboardInterrupt

    policies = ["random", "oracle", "nearest"]
    assert num_computed(policies, out="whole") == 3
    with pytest.raises(KeyboardInterrupt):
        benchmark(policies, "tiny.toml", seeds=[0], num_tests=1, tune=False, out="a", report=stop)
    assert num_computed(policies) == 1
    damaged = next(here.glob("a/.jobs/*.json"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert num_computed(policies) == 1
    for name in FILES:
        assert (here / "a" / name).read_bytes() == (here / "whole" / name).read_bytes()
    assert num_computed({"renamed": "oracle"}) == 0
    assert num_computed(policies, overwrite=True) == 3


def test_built_in_jobs_are_reused_until_a_setting_or_a_file_changes(here):
    trace = here / "trace.csv"
    rows = "".join(f"n{n},{t},1{n},7\n" for n in range(12) for t in (0, 9))
    trace.write_text("id,t,x,y\n" + rows)
    scenario = tiny({"mobility.kind": "trace", "mobility.path": "trace.csv"})
    run = functools.partial(num_computed, "nearest", scenario)
    assert [run(), run()] == [1, 0]
    trace.write_text(trace.read_text().replace(",7", ",8"))
    assert run() == 1
    assert run(overrides={"learner.batch_size": 5}) == run(seeds=[1]) == run(num_tests=2) == 1
    assert run() == run(overrides={"name": "renamed"}) == 0


def test_a_file_that_a_policy_opens_as_it_acts_is_never_stale(here):
    (here / "mine.py").write_text(
        "import numpy\ndef act(seen): return numpy.loadtxt('sign.txt') * seen['mutual']"
    )
    for sign in (1, -1):
        (here / "sign.txt").write_text(str(sign))
        assert num_computed(["mine.py:act", "nearest"]) == (2 if sign == 1 else 1)
        assert (pd.read_csv("a/summary.csv")["links"][0] > 0) == (sign == 1)
    assert pd.read_csv("a/earlier/summary.csv")["links"][0] > 0


def test_a_file_that_a_plugin_opens_is_never_stale(here):
    (here / "fees.py").write_text(
        "import cflenv, numpy\n"
        "class FeeFromFile(cflenv.Reward):\n"
        "    def __call__(self, costs):\n"
        "        return {'fee': 0 * costs.power - float(numpy.loadtxt('fee.txt'))}\n"
    )
    for fee in (1, 2):
        (here / "fee.txt").write_text(str(fee))
        num_computed("nearest", plugins=["fees.py"], overrides={"reward.kind": "fee_from_file"})
        assert pd.read_csv("a/summary.csv")["return"].item() == -4 * fee


def stop_after_one(num_done, num_jobs):
    if num_done == 1:
        raise KeyboardInterrupt


def test_a_stopped_overwrite_goes_on_when_it_is_repeated():
    policies = ["random", "oracle", "nearest"]
    options = {"seeds": [0], "num_tests": 1, "tune": False, "out": "a", "overwrite": True}
    assert num_computed(policies) == 3
    with pytest.raises(KeyboardInterrupt):
        benchmark(policies, "tiny.toml", report=stop_after_one, **options)
    assert [num_computed(policies, overwrite=True) for _ in range(2)] == [2, 3]


def test_a_stopped_overwrite_of_a_sweep_keeps_its_finished_run():
    run = functools.partial(sweep, "tiny.toml", "a", seeds=[0, 1], overwrite=True, **QUICK)
    with pytest.raises(KeyboardInterrupt):
        run(report=stop_after_one)
    for num_kept in (1, 0):
        reports = []
        run(report=lambda *each, reports=reports: reports.append(each))
        assert reports[0] == (num_kept, 2)


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_edited_file_is_never_replaced_without_a_copy(here, overwrite):
    num_computed("nearest")
    table = here / "a/tables.tex"
    original = table.read_text()
    table.write_text(original + "% by hand")
    num_computed("nearest", overwrite=overwrite)
    assert table.read_text() == original
    assert (here / "a/earlier/tables.tex").read_text().endswith("% by hand")


def test_an_edit_during_a_run_does_not_reach_it(here):
    (here / "mine.py").write_text("def act(seen): return -seen['mutual']")

    def edit(num_done, num_jobs):
        (here / "mine.py").write_text("def act(seen): return seen['mutual']")

    results = benchmark("mine.py:act", "tiny.toml", seeds=[0], baselines=False, report=edit)
    assert results.episodes["links"].item() == 0


def test_checkpoints_count_by_their_weights_and_live_models_play_again():
    model = train("tiny.toml", "trained", **QUICK)
    assert [num_computed(["trained", model]) for _ in range(2)] == [2, 1]
    results = benchmark(["trained", model], "tiny.toml", seeds=[0], baselines=False)
    assert set(results.episodes["return"]) == set(evaluate(model, "tiny.toml", [0])["return"])
    other = train("tiny.toml", "trained", seed=1, overwrite=True, **QUICK)
    assert num_computed(["trained", other]) == 2


def test_a_sweep_is_its_trainings(here):
    options = {"seeds": [3], "grid": {"links.kind": ["threshold", "top_half"]}} | QUICK
    table = sweep("tiny.toml", "a", **options)
    train(tiny({"links.kind": "top_half"}), "alone", seed=3, **QUICK)
    weights = here / table["checkpoint"][1] / "policy.safetensors"
    assert weights.read_bytes() == (here / "alone/policy.safetensors").read_bytes()
    reports = []
    assert sweep("tiny.toml", "a", report=lambda *each: reports.append(each), **options).equals(
        table
    )
    assert reports == [(2, 2)]
    curve = weights.with_name("learning_curve.csv")
    curve.write_text("by hand")
    assert sweep("tiny.toml", "a", **options).equals(table)
    assert [each.read_text() for each in here.glob(f"a/earlier/*/{curve.name}")] == ["by hand"]
    with pytest.raises(FileExistsError, match="other settings"):
        sweep("tiny.toml", "a", overrides={"num_rounds": 3}, **options)
    with pytest.warns(FailedJobsWarning):
        failed = sweep("tiny.toml", "b", seeds=[0], grid={"data.downsample": [99]}, **QUICK)
    assert "data.downsample" in failed["error"].item()


def test_workers_give_the_same_bits_even_if_one_is_killed(here):
    (here / "mine.py").write_text(
        "import os, signal, numpy\n"
        "generator = numpy.random.default_rng(0)\n"
        "def act(seen):\n"
        "    if os.path.exists('doomed'):\n"
        "        os.remove('doomed'), os.kill(os.getpid(), signal.SIGKILL)\n"
        "    return generator.normal(size=seen['mutual'].shape)\n"
    )
    policies = {"file": "mine.py:act", "closure": lambda seen: seen["gain"], "random": "random"}
    torch.set_num_threads(2)
    try:
        num_computed(policies, out="here")
    finally:
        torch.set_num_threads(1)
    (here / "doomed").touch()
    assert num_computed(policies, workers=2) == 3
    assert not (here / "doomed").exists()
    for name in FILES:
        assert (here / "a" / name).read_bytes() == (here / "here" / name).read_bytes()


TREES = st.recursive(
    st.sampled_from([0, 1, 1.0, True, None, "", "1", b"1", "int 1 1"]),
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner),
    max_leaves=4,
)


@given(TREES, TREES)
def test_fingerprints_agree_only_for_equal_content(one, other):
    assert (fingerprint(one) == fingerprint(other)) == (repr(one) == repr(other))
