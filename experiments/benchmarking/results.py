"""A benchmark's results as tidy tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cflenv.experiments.benchmarking.plan import Cell
from cflenv.experiments.benchmarking.runner import Failure
from cflenv.experiments.evaluation.summary import summarize
from cflenv.experiments.evaluation.tables import grid_keys


@dataclass(frozen=True)
class Results:
    """Each table starts with ``scenario``, ``variant``, a column per grid key, and ``policy``."""

    summary: pd.DataFrame  # a row per cell, whose numbers are missing if it failed
    episodes: pd.DataFrame  # a row per cell and seed
    rounds: pd.DataFrame  # a row per cell, seed and tested round
    failures: pd.DataFrame  # a row per failed cell, with its ``reason`` and ``traceback``

    @property
    def grid_keys(self) -> list[str]:
        return grid_keys(self.summary)

    def failure_note(self) -> str:
        lines = [f"{len(self.failures)} of {len(self.summary)} cells failed:"]
        for (policy, reason), cells in self.failures.groupby(["policy", "reason"], sort=False):
            lines.append(f"  {policy} on {', '.join(cells['scenario'].unique())}: {reason}")
        return "\n".join(lines)


def gather(cells: Sequence[Cell], outcomes: Mapping[str, Any]) -> Results:
    """A cell with a failed job has no results, since a mean of the other seeds would mislead."""
    labels = list(cells[0].labels)
    frames: dict[str, list[pd.DataFrame]] = {"episodes": [], "rounds": []}
    failures = []
    for cell in cells:
        batches = [outcomes[key] for key in cell.jobs]
        if failed := [each for each in batches if isinstance(each, Failure)]:
            failures.append(cell.labels | vars(failed[0]))
            continue
        for name, found in frames.items():
            found.append(pd.concat(pd.DataFrame(cell.labels | batch[name]) for batch in batches))
        # One batch is checked for all.
        frames["episodes"][-1]["centralized"] = frames["episodes"][-1]["centralized"].any()
    episodes, rounds = (
        pd.concat(found, ignore_index=True)
        if found
        else pd.DataFrame(columns=[*labels, "seed", "return"])
        for found in frames.values()
    )
    summary = summarize(pd.DataFrame([cell.labels for cell in cells]), episodes)
    return Results(
        summary, episodes, rounds, pd.DataFrame(failures, columns=[*labels, "reason", "traceback"])
    )
