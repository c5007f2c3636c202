"""Means over runs and seeds, and gaps between cells: a scenario, a variant and a policy each."""

from typing import Any

import pandas as pd

from cflenv.experiments.common.statistics import MISSING, estimate, lead, mean, sample
from cflenv.experiments.evaluation.marks import MARKS, idle_marks

KEYS = ["scenario", "variant", "policy"]
DRAWN = "drawn."
"""Begins the name of each column that holds what ``[vary]`` drew. These have no mean."""
_TEXTS = ["overrides", "settings", "made_for"]
_WITH_INTERVALS = ("return", "accuracy", "loss")


def summarize(cells: pd.DataFrame, episodes: pd.DataFrame) -> pd.DataFrame:
    """A row for each row of ``cells``, whose numbers are missing if it has no episodes."""
    played = dict(list(episodes.groupby(KEYS)))
    first = cells.iloc[0]
    # Each gap is to the first along one axis, all else equal.
    gaps = {"gap": ("policy", "return")}
    if cells["variant"].nunique() > 1:
        gaps["variant_gap"] = ("variant", "return")
    if "accuracy" in episodes:
        gaps["accuracy_gap"] = ("policy", "accuracy")

    def episodes_of(cell: dict[Any, Any]) -> pd.DataFrame | None:
        return played.get(tuple(cell[key] for key in KEYS))

    def row(cell: dict[Any, Any]) -> dict[str, Any]:
        own = episodes_of(cell)
        found = cell | _means(own, list(cells.columns))
        for name, (axis, metric) in gaps.items():
            other = episodes_of(cell | {axis: first[axis]})
            if own is not None and other is not None:
                found |= estimate(lead, sample(other, metric), sample(own, metric)).columns(name)
        return found

    summary = pd.DataFrame(map(row, cells.to_dict("records")))
    return ranked(summary, "return", within=["scenario", "variant"])


def ranked(rows: pd.DataFrame, column: str, within: list[str]) -> pd.DataFrame:
    """Centralized policies have ranks of their own, and privileged ones have none."""
    rivals = rows[~rows["privileged"]].groupby([*within, "centralized"])
    return rows.assign(rank=rivals[column].rank("min", ascending=False))


def _means(episodes: pd.DataFrame | None, labels: list[str]) -> dict[str, Any]:
    if episodes is None:
        counts = {"num_seeds": 0, "num_runs": 0}
        return counts | MISSING.columns("return") | dict.fromkeys(MARKS, False)
    drawn = [name for name in episodes if str(name).startswith(DRAWN)]
    means = episodes.drop(columns=[*labels, "run", "seed", *_TEXTS, *MARKS, *drawn]).mean(
        skipna=False
    )
    numbers: dict[str, float] = {}
    for name, value in means.items():
        if name in _WITH_INTERVALS:
            numbers |= estimate(mean, sample(episodes, name)).columns(name)
        numbers[name] = value
    # A mark that no episode has, as no_links has none for its lack of links, the mean has neither.
    by_means = idle_marks(means)
    marks = {mark: bool(episodes[mark].any() and by_means.get(mark, True)) for mark in MARKS}
    return {
        "num_seeds": episodes["seed"].nunique(),
        "num_runs": episodes["run"].nunique(),
        **numbers,
        **episodes[_TEXTS].iloc[0],
        "made_for": "; ".join(episodes["made_for"].unique()),
        **marks,
    }
