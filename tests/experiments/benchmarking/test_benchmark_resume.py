"""What is reused, what is not, and that neither changes a result."""

import functools
import sys
import threading

import numpy as np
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
    options = {"seeds": [0], "baselines": False, "num_tests": 1, "out": "a"} | options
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
        benchmark(policies, "tiny.toml", seeds=[0], num_tests=1, out="a", report=stop)
    assert num_computed(policies) == 1
    damaged = next(here.glob("a/.jobs/*.json"))
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert num_computed(policies) == 1
    for name in FILES:
        assert (here / "a" / name).read_bytes() == (here / "whole" / name).read_bytes()
    assert num_computed({"renamed": "oracle"}) == 0
    assert num_computed(policies, overwrite=True) == 3


def test_a_changed_file_is_never_mixed_in(here, monkeypatch):
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    files = {
        "mine.py": "import numpy, my_helper\nbias = numpy.loadtxt('bias.txt')\n"
        "def act(seen): return my_helper.scale(seen['mutual']) - bias + 1\n",
        "my_helper.py": "def scale(x): return 1 * x\n",
        "bias.txt": "1\n",
        "plugin.py": "fee = 1\n",
        "trace.csv": "id,t,x,y\n"
        + "".join(f"n{n},{t},1{n},7\n" for n in range(12) for t in (0, 9)),
    }
    for name, text in files.items():
        (here / name).write_text(text)
    scenario = tiny({"mobility.kind": "trace", "mobility.path": "trace.csv"})

    def run(**options):
        sys.modules.pop("my_helper", None)
        return num_computed(["mine.py:act", "nearest"], scenario, plugins=["plugin.py"], **options)

    assert [run(), run()] == [2, 0]
    for name, text in files.items():
        (here / name).write_text(text.replace("1", "21"))
        assert run() == (2 if name in ("plugin.py", "trace.csv") else 1), name
    assert run(overrides={"learner.batch_size": 5}) == run(seeds=[1]) == run(num_tests=2) == 2
    assert run() == 0


def test_an_edit_during_a_run_does_not_reach_it(here):
    (here / "mine.py").write_text("def act(seen): return -seen['mutual']")

    def edit(num_done, num_jobs):
        (here / "mine.py").write_text("def act(seen): return seen['mutual']")

    results = benchmark("mine.py:act", "tiny.toml", seeds=[0], baselines=False, report=edit)
    assert results.episodes["links"].item() == 0


def test_models_and_checkpoints_count_by_their_weights():
    model = train("tiny.toml", "trained", **QUICK)
    assert [num_computed(["trained", model]) for _ in range(2)] == [2, 0]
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


def _holders(value):
    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.bias = torch.nn.Parameter(torch.full((2,), value))

    class Constant:
        __slots__ = ("unused",)
        level = value

        @property
        def twice(self):
            return 2 * self.level

    return [
        lambda seen: value,
        lambda seen, default=value: default,
        functools.partial(max, value),
        functools.lru_cache(lambda: value),
        torch.no_grad()(lambda: value),
        {"nested": [np.full(2, value), {value}]},
        np.random.default_rng(int(value)),
        Policy(),
        Policy().state_dict,
        Constant,
    ]


def test_a_fingerprint_sees_a_value_wherever_a_callable_keeps_it():
    for one, same, other in zip(_holders(1.0), _holders(1.0), _holders(2.0), strict=True):
        assert fingerprint(one) == fingerprint(same) != fingerprint(other), one
    opaque = threading.Lock()
    with pytest.warns(UserWarning, match="lock"):
        assert fingerprint(opaque) != fingerprint(opaque)


def test_objects_that_hold_each_other_in_sets_do_not_hang_a_fingerprint():
    nodes = [functools.partial(max) for _ in range(3)]
    for node in nodes:
        node.neighbors = set(nodes)
    with pytest.warns(UserWarning, match="never reused"):
        fingerprint(nodes)


TREES = st.recursive(
    st.sampled_from([0, 1, 1.0, True, None, "", "1", b"1", "int 1 1"]),
    lambda inner: st.lists(inner, max_size=2) | st.tuples(inner),
    max_leaves=4,
)


@given(TREES, TREES)
def test_fingerprints_agree_only_for_equal_content(one, other):
    assert (fingerprint(one) == fingerprint(other)) == (repr(one) == repr(other))
