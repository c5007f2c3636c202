"""What each ingredient of the trained policies is worth."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from cflenv.experiments.common.output import save_table
from cflenv.experiments.common.statistics import over_training_seeds, paired_gaps
from cflenv.experiments.evaluation.episodes import evaluate
from cflenv.experiments.reproductions.yang import YANGS_METHOD
from cflenv.experiments.training.ppo import train
from cflenv.scenario import load_scenario

_SHIPPED_METHOD = {
    "layer": "attention",
    "teacher": "oracle",
    "team": True,
    "within_budget": True,
    "steps": 300_000,
}
_METHODS: dict[str, dict[str, Any]] = {
    "small": _SHIPPED_METHOD,
    "liars": _SHIPPED_METHOD,
    "paper": YANGS_METHOD,
}


@dataclass(frozen=True)
class Arm:
    """A policy that is trained by its scenario's method but for ``method``, or the named one."""

    overrides: dict[str, Any] = field(default_factory=dict)
    method: dict[str, Any] = field(default_factory=dict)
    policy: str | None = None


_NO_SCREEN, _NO_BUDGET = {"aggregation.kind": "mean"}, {"within_budget": False}
STUDIES = {
    "small": {
        "our network, features and method": Arm(),
        "an MLP": Arm(method={"layer": "mlp"}),
        "Yang's GCN": Arm(method={"layer": "gcn"}),
        "no teacher": Arm(method={"teacher": None}),
        "no budget": Arm(method=_NO_BUDGET),
        "no budget, Yang's features": Arm({"observation.kind": "yang"}, _NO_BUDGET),
    },
    "liars": {
        "link choice and screening": Arm(method={"teacher": "trust"}),
        "link choice alone": Arm(_NO_SCREEN),
        "screening alone": Arm(policy="best_channel"),
        "neither": Arm(_NO_SCREEN, policy="best_channel"),
    },
    "paper": {
        "Yang's GCN and features, stock PPO": Arm(),
        "without input layer and residuals": Arm(method={"layer": "plain_gcn"}),
        "oracle": Arm(policy="oracle"),
    },
}


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """Means over three training seeds. Leads are those of each scenario's first arm."""
    tables, played = [], []
    for preset, arms in STUDIES.items():
        episodes = pd.concat(
            _play(preset, arm, out / f"{preset}-{index}", quick).assign(policy=name)
            for index, (name, arm) in enumerate(arms.items())
        )
        by_run = episodes.groupby(["policy", "training_seed"], sort=False)
        means = (
            by_run[["return", "accuracy", "byzantine_links"]].mean().groupby("policy", sort=False)
        )
        summary = means.mean().assign(
            lowest_return=means["return"].min(), highest_return=means["return"].max()
        )
        gaps = paired_gaps(over_training_seeds(episodes, "return"), next(iter(arms)))
        gaps.columns = ["policy", "lead", "low", "high"]
        tables.append(summary.reset_index().merge(gaps).assign(scenario=preset))
        played.append(episodes.assign(scenario=preset))
    table = pd.concat(tables, ignore_index=True)
    save_table(table, out / "ablations.csv")
    save_table(pd.concat(played), out / "episodes.csv")
    return table


def _play(preset: str, arm: Arm, folder: Path, quick: bool) -> pd.DataFrame:
    scenario = load_scenario(preset, arm.overrides | ({"num_rounds": 2} if quick else {}))
    short = {"steps": 1, "num_networks": 2} if quick else {}
    method: dict[str, Any] = _METHODS[preset] | arm.method | short
    results = []
    for seed in range(1 if quick or arm.policy else 3):
        run = folder / f"seed-{seed}"
        if not arm.policy:
            train(scenario, run, seed=seed, **method)
        episodes = evaluate(arm.policy or run, scenario, range(2 if quick else 20))
        results.append(episodes.assign(training_seed=seed))
    return pd.concat(results)
