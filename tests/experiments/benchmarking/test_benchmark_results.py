import json
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scenarios import tiny

from cflenv.experiments import benchmark, evaluate
from cflenv.experiments.benchmarking.runner import FailedJobsWarning
from cflenv.policies import Baseline

pytestmark = pytest.mark.usefixtures("no_report")


def test_results_are_those_of_evaluate_and_gaps_are_paired():
    grid, seeds = {"attack.kind": ["random", "alie"]}, [5, 1, 9, 2]
    results = benchmark(
        ["oracle", "nearest"], tiny(), seeds=seeds, grid=grid, num_tests=2, tune=False
    )
    alone = {
        (attack, policy): evaluate(policy, tiny({"attack.kind": attack}), seeds)["return"]
        for attack in grid["attack.kind"]
        for policy in ("oracle", "nearest")
    }
    assert results.episodes["return"].tolist() == pd.concat(alone.values()).tolist()
    assert results.rounds["round"].value_counts().to_dict() == {2: 16, 4: 16}
    summary = results.summary.set_index(["attack.kind", "policy"])
    for (attack, policy), returns in alone.items():
        row = summary.loc[attack, policy]
        assert row["return_low"] < row["return"] == pytest.approx(returns.mean())
        for name, first in {
            "gap": (attack, "oracle"),
            "variant_gap": ("random", policy),
        }.items():
            gaps = alone[first] - returns
            assert row[name] == pytest.approx(gaps.mean())
            assert gaps.min() <= row[f"{name}_low"] <= row[f"{name}_high"] <= gaps.max()


def test_a_policy_that_raises_fails_alone(command, here):
    (here / "mine.py").write_text(
        "print('chatter')\n"
        "def act(seen):\n"
        "    if seen['mutual'].shape[1] == 3: raise KeyError('too few')\n"
        "    return seen['mutual']\n"
        "def leave(seen): raise SystemExit(0)\n"
    )
    code, out, err = command(
        "benchmark --scenario tiny.toml --policy mine.py:act --policy quits=mine.py:leave "
        "--policy no_links --grid network.num_neighbors=3,4 --seeds 2 --workers 1 --out a --json"
    )
    assert code == 1
    assert [row["num_seeds"] for row in json.loads(out)] == [0, 0, 2, 2, 0, 2]
    assert "3 of 6 cells failed" in err
    assert "KeyError: 'too few'" in err
    assert 'mine.py", line 3, in act' in (here / "a/failures.txt").read_text()
    assert (here / "a/tables.txt").read_text().count("failed") == 3

    command("benchmark --scenario tiny.toml --policy no_links --seeds 2 --workers 1 --out a")
    assert not (here / "a/failures.txt").exists()


def test_one_failed_batch_leaves_no_mean_of_the_others():
    def act(seen):
        return seen["mutual"][: 8 * 20] if len(seen["mutual"]) > 8 else None

    with pytest.warns(FailedJobsWarning, match="1 of 1 cells"):
        results = benchmark(act, tiny({"num_rounds": 1}), seeds=range(21), baselines=False)
    assert results.episodes.empty
    assert results.summary["return"].isna().all()


def test_a_plugin_is_compared_in_a_grid(command, here):
    (here / "fees.py").write_text(
        "import cflenv\n"
        "class Levy(cflenv.Reward):\n"
        "    fee: float = 1\n"
        "    def __call__(self, costs): return {'fee': 0 * costs.power - self.fee}\n"
    )
    code, out, _ = command(
        "benchmark --scenario tiny.toml --plugin fees.py --set reward.kind=levy --seeds 2 "
        "--grid reward.fee=1,2.5 --policy nearest --workers 1 --no-tune"
    )
    assert code == 0
    assert "+6.0 [+6.0, +6.0]" in out
    assert pd.read_csv("runs/benchmark/episodes.csv")["return"].tolist() == [-4, -4, -10, -10]
    about = json.loads((here / "runs/benchmark/benchmark.json").read_text())
    assert about["scenarios"]["tiny"]["reward.fee=2.5"]["reward"]["fee"] == 2.5
    assert (about["seeds"], about["versions"]["numpy"]) == ([0, 1], np.__version__)


def test_baselines_join_unless_one_is_named():
    def lineup(policies, **options):
        results = benchmark(policies, tiny({"num_rounds": 1}), seeds=[0], tune=False, **options)
        return results.summary["policy"].tolist()

    def act(seen):
        return seen["mutual"]

    for_one_partner = {"planner", "pairing", "local_matching"}
    first, *others = lineup(act)
    assert (first, sorted(others)) == ("act", sorted(Baseline.kinds.keys() - for_one_partner))
    assert lineup([act, "nearest"]) == ["act", "nearest"]
    assert lineup(act, baselines=False) == ["act"]


def test_jobs_share_no_state_with_each_other_or_the_caller():
    class Restless:
        num_calls = 0

        def __call__(self, seen):
            self.num_calls += 1
            noise = np.random.randn(*seen["mutual"].shape) + torch.randn(6).numpy()  # noqa: NPY002
            return noise + 3 - self.num_calls

    policy, state = Restless(), torch.get_rng_state()
    together = benchmark(policy, tiny(), seeds=range(22), baselines=False, num_tests=1)
    alone = benchmark(policy, tiny(), seeds=[20, 21], baselines=False, num_tests=1)
    assert together.episodes["return"].tolist()[20:] == alone.episodes["return"].tolist()
    assert policy.num_calls == 0
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--policy nearst", "did you mean 'nearest'"),
        ("--policy nearest --policy nearest", "given twice"),
        ("--policy oracle=pretrained", "baseline's name"),
        ("--policy none.py:act", "no Python file"),
        ("--policy .", "not a checkpoint"),
        ("--no-baselines", "at least one policy"),
        ("--scenario smal", "did you mean 'small'"),
        ("--grid attack.kind", "KEY=A,B"),
        ("--grid attack.kind=alie,alie", "distinct values"),
        ("--grid attack.kind=alie,alei", "with attack.kind=alei"),
        ("--grid num_rounds=1,2 --set num_rounds=3", "both set and in the grid"),
        ("--ray auto --workers 2", "not both"),
        ("--out .", "not empty"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(command, here, options, cause):
    code, out, err = command(f"benchmark --scenario tiny.toml {options}")
    assert (code, out) == (1, "")
    assert cause in err.splitlines()[-1]
    assert not list(here.glob("runs/*"))


def test_a_missing_ray_says_how_to_install_it(command, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install" in command("benchmark --scenario tiny.toml --ray auto")[2]


def test_audit_ends_in_the_fast_score_and_the_real_attack(command, here):
    options = "--scenario tiny.toml --policy oracle --seeds 1 --victims 1 --iterations 2 --json"
    rows = json.loads(command(f"audit {options}")[1])
    assert [row["attack"] for row in rows[-2:]] == ["fast score", "real attack"]
    assert (here / "runs/audit/audit.csv").exists()
