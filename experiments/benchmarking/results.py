"""A benchmark's results as tidy tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cflenv.experiments.benchmarking.plan import Cell
from cflenv.experiments.benchmarking.runner import Failure
from cflenv.experiments.common.statistics import bootstrap_interval, paired_gaps

KEYS = ["scenario", "variant", "policy"]


@dataclass(frozen=True)
class Results:
    """Each table starts with ``scenario``, ``variant``, a column per grid key, and ``policy``."""

    summary: pd.DataFrame  # a row per cell, whose numbers are missing if it failed
    episodes: pd.DataFrame  # a row per cell and seed
    rounds: pd.DataFrame  # a row per cell, seed and tested round
    failures: pd.DataFrame  # a row per failed cell, with its ``reason`` and ``traceback``

    @property
    def grid_keys(self) -> list[str]:
        columns = list(self.summary.columns)
        return columns[2 : columns.index("policy")]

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
            found += [pd.DataFrame(cell.labels | batch[name]) for batch in batches]
    episodes, rounds = (
        pd.concat(found, ignore_index=True)
        if found
        else pd.DataFrame(columns=[*labels, "seed", "return"])
        for found in frames.values()
    )
    summary = _summarize(pd.DataFrame([cell.labels for cell in cells]), episodes)
    return Results(
        summary, episodes, rounds, pd.DataFrame(failures, columns=[*labels, "reason", "traceback"])
    )


def _summarize(cells: pd.DataFrame, episodes: pd.DataFrame) -> pd.DataFrame:
    played = dict(list(episodes.groupby(KEYS)))
    rows = [
        cell | _means(played.get(tuple(cell[key] for key in KEYS)), list(cells.columns))
        for cell in cells.to_dict("records")
    ]
    summary = pd.DataFrame(rows)
    for axis, name in {"policy": "gap", "variant": "variant_gap"}.items():
        if cells[axis].nunique() > 1 and (gaps := _gaps(episodes, axis, cells[axis][0], name)):
            summary = summary.merge(pd.concat(gaps), "left", KEYS)
    return summary


def _means(episodes: pd.DataFrame | None, labels: list[str]) -> dict[str, Any]:
    if episodes is None:
        return {"num_seeds": 0, "return": math.nan, "return_low": math.nan, "return_high": math.nan}
    means = episodes.drop(columns=[*labels, "seed", "overrides"]).mean(skipna=False)
    low, high = bootstrap_interval(episodes["return"])
    returns = {"return": means["return"], "return_low": low, "return_high": high}
    return {
        "num_seeds": len(episodes),
        **returns,
        **means,
        "overrides": episodes["overrides"].iloc[0],
    }


def _gaps(episodes: pd.DataFrame, axis: str, first: str, name: str) -> list[pd.DataFrame]:
    """By how much the return of the first along ``axis`` is above each other's, all else equal."""
    others = [key for key in KEYS if key != axis]
    found = []
    for fixed, played in episodes.groupby(others, sort=False):
        if (played[axis] == first).any():
            gaps = paired_gaps(played.assign(policy=played[axis]), first)
            gaps.columns = [axis, name, f"{name}_low", f"{name}_high"]
            found.append(gaps.assign(**dict(zip(others, map(str, fixed), strict=True))))
    return found
