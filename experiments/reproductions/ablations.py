"""What each ingredient of the trained policies is worth."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from cflenv.experiments.common.output import save_table
from cflenv.experiments.common.statistics import paired_gaps
from cflenv.experiments.evaluation.episodes import evaluate
from cflenv.experiments.training.ppo import train
from cflenv.scenario import load_scenario

_SHIPPED_METHOD = {"layer": "attention", "teacher": "oracle", "team": True, "within_budget": True}


@dataclass(frozen=True)
class Arm:
    """A policy that is trained as the shipped ones are but for ``method``, or the named one."""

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
}


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """Every policy trains for as long, from one seed. Leads are those of each study's first arm."""
    tables = []
    for preset, arms in STUDIES.items():
        results = []
        for index, (name, arm) in enumerate(arms.items()):
            scenario = load_scenario(preset, arm.overrides | ({"num_rounds": 2} if quick else {}))
            folder = out / f"{preset}-{index}"
            if not arm.policy:
                steps, num_networks = (1, 2) if quick else (300_000, 16)
                method: dict[str, Any] = _SHIPPED_METHOD | arm.method
                train(scenario, folder, steps=steps, num_networks=num_networks, **method)
            results.append(
                evaluate(arm.policy or folder, scenario, range(2 if quick else 20)).assign(
                    policy=name
                )
            )
        episodes = pd.concat(results)
        means = episodes.groupby("policy", sort=False)[
            ["return", "accuracy", "byzantine_links"]
        ].mean()
        gaps = paired_gaps(episodes, next(iter(arms)))
        gaps.columns = ["policy", "lead", "low", "high"]
        tables.append(means.reset_index().merge(gaps).assign(scenario=preset))
    table = pd.concat(tables, ignore_index=True)
    save_table(table, out / "ablations.csv")
    return table
