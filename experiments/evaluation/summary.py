"""Means over seeds, and gaps between cells. A cell is a scenario, a variant and a policy."""

import math
from typing import Any

import pandas as pd

from cflenv.experiments.common.statistics import bootstrap_interval, paired_gaps
from cflenv.experiments.evaluation.marks import MARKS, idle_marks

KEYS = ["scenario", "variant", "policy"]
_TEXTS = ["overrides", "settings", "made_for"]


def summarize(cells: pd.DataFrame, episodes: pd.DataFrame) -> pd.DataFrame:
    """A row for each row of ``cells``, whose numbers are missing if it has no episodes."""
    played = dict(list(episodes.groupby(KEYS)))
    summary = pd.DataFrame(
        cell | _means(played.get(tuple(cell[key] for key in KEYS)), list(cells.columns))
        for cell in cells.to_dict("records")
    )
    axes = {"policy": "gap"} | (
        {"variant": "variant_gap"} if cells["variant"].nunique() > 1 else {}
    )
    for axis, name in axes.items():
        if gaps := _gaps(episodes, axis, cells[axis][0], name):
            summary = summary.merge(pd.concat(gaps), "left", KEYS)
    rivals = summary[~summary["privileged"]].groupby(["scenario", "variant", "centralized"])
    return summary.assign(rank=rivals["return"].rank("min", ascending=False))


def _means(episodes: pd.DataFrame | None, labels: list[str]) -> dict[str, Any]:
    if episodes is None:
        returns = dict.fromkeys(["return", "return_low", "return_high"], math.nan)
        return {"num_seeds": 0, **returns, **dict.fromkeys(MARKS, False)}
    means = episodes.drop(columns=[*labels, "seed", *_TEXTS, *MARKS]).mean(skipna=False)
    low, high = bootstrap_interval(episodes["return"])
    # A mark that no episode has, as no_links has none for its lack of links, the mean has neither.
    by_means = idle_marks(means)
    marks = {mark: bool(episodes[mark].any() and by_means.get(mark, True)) for mark in MARKS}
    return {
        "num_seeds": len(episodes),
        **{"return": means["return"], "return_low": low, "return_high": high},
        **means,
        **episodes[_TEXTS].iloc[0],
        **marks,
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
