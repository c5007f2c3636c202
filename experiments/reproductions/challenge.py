"""The challenge tasks' ladders, and what PPO, the graph and memory each add."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from cflenv.envs.conversion import Arrays
from cflenv.experiments.benchmarking.run import benchmark
from cflenv.experiments.common.output import save_table
from cflenv.experiments.training.ppo import train
from cflenv.experiments.training.run_folder import IMITATION_NAME
from cflenv.scenario import Scenario, load_scenario

Method = dict[str, Any]
"""Arguments of ``train``, and under ``"set"`` overrides of the task."""

_TEAM: Method = {"steps": 1_400_000, "team": True}
_TAUGHT: Method = {"steps": 1_000_000, "teacher": "local_matching"}
_UNTAUGHT: Method = {"steps": 600_000}
METHODS: dict[str, dict[str, Method]] = {
    "matching": {"ppo": _TEAM, "no_graph": _TEAM | {"set": {"observation.num_hops": 0}}},
    "crowded": {"ppo": _TAUGHT},
    "wild": {
        "ppo": _TAUGHT | {"team": True},
        "no_teacher": _UNTAUGHT,
        "no_memory": _UNTAUGHT | {"set": {"observation.kind": "bare"}},
    },
    "arena": {"ppo": _TAUGHT | {"team": True, "steps": 600_000}},
}
_SHOWN = r"^(scenario|policy|num_runs|return|(score|accuracy|gap|accuracy_gap)(_low|_high)?)$"


@dataclass(frozen=True)
class Timetable:
    """Sees only the round number. Slots are shuffled, so all that it can choose is when to ask."""

    scenario: Scenario
    period: int
    share: float  # of the episode, after which it stops

    def __call__(self, observations: Arrays) -> torch.Tensor:
        progress = torch.tensor(observations["progress"])
        is_due = (progress * self.scenario.num_rounds).round() % self.period == 0
        is_first = torch.arange(self.scenario.network.num_neighbors) == 0
        scores = 2 * (is_due & (progress < self.share) & is_first).float() - 1
        return self.scenario.action.encode(scores, {"weights": 1.0, "power": 1.0, "bits": 0.25})


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """Gaps are to each task's ``ppo``, whose first seed ships."""
    table = pd.concat(ladder(task, out / task, quick) for task in METHODS)
    save_table(table, out / "challenge.csv")
    return table


def ladder(task: str, out: Path, quick: bool = False, **options: Any) -> pd.DataFrame:
    """The ``options`` go to ``benchmark``."""
    scenario = load_scenario(task, {"num_rounds": 2} if quick else {})
    short = {"steps": 1, "num_networks": 1} if quick else {}
    entries: dict[str, Any] = {}
    for name, method in METHODS[task].items():
        entries[name] = runs = [out / name / f"seed-{seed}" for seed in range(1 if quick else 3)]
        arguments: Method = method | short
        seen = scenario.override(arguments.pop("set", {}))
        for seed, run in enumerate(runs):
            train(seen, run, seed=seed, **arguments)
        if "teacher" in method:
            entries["imitation"] = [run / IMITATION_NAME for run in runs]
    for period, share in (1, 1.0), (2, 1.0), (1, 0.5):
        entries[f"timetable {period}, {share}"] = Timetable(scenario, period, share)
    results = benchmark(
        entries,
        scenario,
        seeds=range(2 if quick else 50),
        tune=False,
        num_tests=1,
        figures=not quick,
        out=out / "results",
        **options,
    )
    return results.summary.filter(regex=_SHOWN)
