"""A benchmark's results as tidy tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import pandas as pd

from cflenv.experiments.benchmarking.plan import Cell
from cflenv.experiments.benchmarking.runner import Failure
from cflenv.experiments.benchmarking.scores import with_scores
from cflenv.experiments.benchmarking.worst_case import worst_case_tables
from cflenv.experiments.evaluation.formats import Table
from cflenv.experiments.evaluation.summary import summarize
from cflenv.experiments.evaluation.tables import grid_keys, score_table, tables


@dataclass(frozen=True)
class Results:
    """Each table starts with ``scenario``, ``variant``, a column per grid key, and ``policy``."""

    summary: pd.DataFrame  # a row per cell, whose numbers are missing if it failed
    episodes: pd.DataFrame  # a row per cell, run and seed
    rounds: pd.DataFrame  # a row per cell, run, seed and tested round
    failures: pd.DataFrame  # a row per failed cell, with its ``reason`` and ``traceback``
    overall: pd.DataFrame  # a row per variant and policy, across scenarios, so without ``scenario``
    metrics: Sequence[str] = ()  # those that were chosen for figures and pivots

    @property
    def grid_keys(self) -> list[str]:
        return grid_keys(self.summary)

    def score_tables(self) -> list[Table]:
        """None unless a policy has a score across scenarios."""
        has_scores = self.overall["iqm"].notna().any()
        return [score_table(self.summary, self.overall)] if has_scores else []

    def tables(self) -> list[Table]:
        by_scenario = *tables(self.summary, self.metrics), *worst_case_tables(self.summary)
        return [*self.score_tables(), *by_scenario]

    def failure_note(self) -> str:
        lines = [f"{len(self.failures)} of {len(self.summary)} cells failed:"]
        for (policy, reason), cells in self.failures.groupby(["policy", "reason"], sort=False):
            lines.append(f"  {policy} on {', '.join(cells['scenario'].unique())}: {reason}")
        return "\n".join(lines)


def gather(cells: Sequence[Cell], outcomes: Mapping[str, Any], metrics: Sequence[str]) -> Results:
    """A cell with a failed job has no results, since a mean of the other jobs would mislead."""
    labels = list(cells[0].labels)
    frames: dict[str, list[pd.DataFrame]] = {"episodes": [], "rounds": []}
    failures, rows = [], []
    for row, runs in groupby(cells, lambda cell: cell.labels):
        rows.append(row)
        batches = [(cell.run.number, outcomes[key]) for cell in runs for key in cell.jobs]
        if failed := [each for _, each in batches if isinstance(each, Failure)]:
            failures.append(row | vars(failed[0]))
            continue
        for name, found in frames.items():
            found.append(
                pd.concat(pd.DataFrame(row | {"run": run} | batch[name]) for run, batch in batches)
            )
        # One batch of each run is checked, and one finding marks them all.
        frames["episodes"][-1]["centralized"] = frames["episodes"][-1]["centralized"].any()
    episodes, rounds = (
        pd.concat(found, ignore_index=True)
        if found
        else pd.DataFrame(columns=[*labels, "run", "seed", "return"])
        for found in frames.values()
    )
    by_name = {kind: cell.policy for cell in cells if (kind := cell.run.baseline_name)}
    summary, overall = with_scores(summarize(pd.DataFrame(rows), episodes), episodes, by_name)
    failed_cells = pd.DataFrame(failures, columns=[*labels, "reason", "traceback"])
    return Results(summary, episodes, rounds, failed_cells, overall, metrics)
