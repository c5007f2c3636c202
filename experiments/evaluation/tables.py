"""The tables that people read, from a summary."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from cflenv.experiments.evaluation.formats import Table
from cflenv.experiments.evaluation.marks import MARKS, OF_EPISODES, OF_POLICIES, in_words, marked
from cflenv.experiments.evaluation.metrics import MEASURES, METRICS, known_columns
from cflenv.policies.differences import spelled_out

# A scenario sets the scale of these, so any number of decimals can be too few.
_OF_ANY_SCALE = ("energy_j", "latency_s")
_GAPS = {"gap": "first's lead [95%]", "variant_gap": "first variant's lead [95%]"}


def tables(summary: pd.DataFrame) -> list[Table]:
    """One for each scenario, after an overview if there are several."""
    found = [scenario_table(cells) for _, cells in summary.groupby("scenario", sort=False)]
    return [overview(summary), *found] if len(found) > 1 else found


def comparison_table(summary: pd.DataFrame) -> Table:
    """Of policies on one scenario, whose summary has no columns to say which."""
    title = f"Means over {summary['num_seeds'].max()} unseen episodes"
    return scenario_table(pd.DataFrame({"scenario": title, "variant": "", **summary}))


def grid_keys(summary: pd.DataFrame) -> list[str]:
    columns = list(summary.columns)
    return columns[2 : columns.index("policy")]


def overview(summary: pd.DataFrame) -> Table:
    names = [*grid_keys(summary), "policy"]
    entries = _side_by_side(summary, names, "return", 1)
    return _table("Mean return", names, list(summary["scenario"].unique()), entries, summary)


def score_table(summary: pd.DataFrame, overall: pd.DataFrame) -> Table:
    """Each scenario's normalized score, after their interquartile mean."""
    names = [*grid_keys(summary), "policy"]
    entries = _side_by_side(summary, names, "score", 1)
    for entry, row in zip(entries, overall.to_dict("records"), strict=True):
        entry["numbers"][:0] = [_number(row["rank"], 0), _interval(row, "iqm")]
    headings = ["rank", "IQM [95%]", *summary["scenario"].unique()]
    notes = [
        "IQM: the interquartile mean over all runs and the scenarios with a score, with a "
        "stratified bootstrap interval.",
        *_scales(summary),
    ]
    return _table("Normalized score", names, headings, entries, summary, notes)


def _side_by_side(
    summary: pd.DataFrame, names: list[str], metric: str, decimals: int
) -> list[dict[Any, Any]]:
    """An entry for the cells that share their ``names``, with a number for each."""

    def text(cell: dict[Any, Any]) -> str:
        number = _number(cell[metric], decimals)
        return (number and marked(number, cell, OF_EPISODES)) if cell["num_seeds"] else "failed"

    return [
        {
            **dict(zip(names, key, strict=True)),
            **cells[list(OF_POLICIES)].any(),
            "numbers": list(map(text, cells.to_dict("records"))),
        }
        for key, cells in summary.groupby(names, sort=False)
    ]


def scenario_table(cells: pd.DataFrame) -> Table:
    known, first = known_columns(cells), cells.iloc[0]
    axes = {"gap": "policy", "variant_gap": "variant"}
    gaps = [name for name in _GAPS if name in known and cells[axes[name]].nunique() > 1]
    measures = [
        name for name in MEASURES if name in known - {"loss" if "accuracy" in known else ""}
    ]
    counts = {"rank": "rank"} if cells["policy"].nunique() > 1 else {}
    counts |= {"num_runs": "runs"} if cells["num_runs"].max() > 1 else {}
    scores = ["score"] if "score" in known else []

    def numbers(cell: dict[Any, Any]) -> Iterator[str]:
        yield from (_number(cell[name] or math.nan, 0) for name in counts)
        yield _interval(cell, "return") if cell["num_seeds"] else "failed"
        yield from (_interval(cell, name) for name in scores)
        for name in gaps:
            yield "" if cell[axes[name]] == first[axes[name]] else _interval(cell, name, sign="+")
        for name in measures:
            has_interval = f"{name}_low" in cell
            yield (
                _interval(cell, name, MEASURES[name].decimals)
                if has_interval
                else _measure(name, cell[name])
            )

    headings = [
        *counts.values(),
        *(f"{name} [95%]" for name in ["return", *scores]),
        *(_GAPS[name] for name in gaps),
        *(MEASURES[name].heading + " [95%]" * (f"{name}_low" in cells) for name in measures),
    ]
    entries = [cell | {"numbers": list(numbers(cell))} for cell in cells.to_dict("records")]
    names = [*grid_keys(cells), "policy"]
    return _table(first["scenario"], names, headings, entries, cells, _scales(cells))


def _table(
    title: str,
    names: list[str],
    headings: Sequence[str],
    entries: list[dict[Any, Any]],
    cells: pd.DataFrame,
    remarks: Sequence[str] = (),
) -> Table:
    """Each entry has its names, its marks and its ``numbers``. The centralized ones go last."""
    entries = sorted(entries, key=lambda entry: entry["centralized"])
    entries = [entry | {"marks": in_words(entry, MARKS)} for entry in entries]
    if any(entry["marks"] for entry in entries):
        names = [*names, "marks"]
    rows = [[*(entry[name] for name in names), *entry["numbers"]] for entry in entries]
    legend = [
        f"{mark.replace('_', ' ').capitalize()}: {meaning}."
        for mark, meaning in MARKS.items()
        if cells[mark].any()
    ]
    played = cells[cells["num_seeds"] > 0]
    notes = [] if played.empty else _origins(played) + _replacements(played)
    num_apart = sum(entry["centralized"] for entry in entries)
    return Table(
        title, [*names, *headings], rows, len(names), num_apart, [*remarks, *legend, *notes]
    )


def _scales(cells: pd.DataFrame) -> list[str]:
    """What the normalized score is measured against, or why there is none."""
    wordings = {
        "score_reference": "Score{}: the return, with no_links at 0 and {} at 100.",
        "score_left_out": "No score{}: {}.",
    }
    return [
        wording.format(_where(some, cells), value)
        for column, wording in wordings.items()
        if column in cells
        for value, some in cells.groupby(column, sort=False)
    ]


def _where(some: pd.DataFrame, every: pd.DataFrame) -> str:
    """Scenarios and variants are named only where that varies."""
    if len(some) == len(every):
        return ""
    axes = [key for key in ("scenario", "variant") if every[key].nunique() > 1]
    return f" (on {'; '.join(some[axes].agg(' with '.join, axis='columns').unique())})"


def _origins(played: pd.DataFrame) -> list[str]:
    """What each policy was made for."""
    notes = []
    for made_for, alike in played.groupby("made_for", sort=False):
        holders = [
            f"{policy}{_where(some, played[played['policy'] == policy])}"
            for policy, some in alike.groupby("policy", sort=False)
        ]
        words = str(made_for)
        notes.append(f"{words[0].upper()}{words[1:]}: {', '.join(holders)}.")
    return notes


def _replacements(played: pd.DataFrame) -> list[str]:
    """The kinds and the grid's values that baselines replace, whatever their rows say."""
    holders: dict[str, dict[str, None]] = {}
    for cell in played.to_dict("records"):
        overrides = json.loads(cell["overrides"])
        shown = {key: overrides[key] for key in overrides if key.endswith(".kind") or key in cell}
        if shown:
            holders.setdefault(spelled_out(shown), {})[cell["policy"]] = None
    return [f"Played with {settings}: {', '.join(names)}." for settings, names in holders.items()]


def _measure(name: str, value: float) -> str:
    _, decimals, factor, _ = METRICS[name]
    if name in _OF_ANY_SCALE and abs(value * factor) < 10 ** (1 - decimals):
        return f"{value * factor:.2g}"
    return _number(value * factor, decimals)


def _number(value: float, decimals: int, sign: str = "") -> str:
    if math.isnan(value):
        return ""
    return f"{value:{sign}.{decimals}f}" if abs(value) < 1e6 else f"{value:{sign}.1e}"


def _interval(cell: dict[Any, Any], name: str, decimals: int = 1, sign: str = "") -> str:
    """One seed tells nothing of the spread, so it gets no interval."""
    mean, low, high = (_number(cell[name + end], decimals, sign) for end in ("", "_low", "_high"))
    return f"{mean} [{low}, {high}]" if low and cell.get("num_seeds") != 1 else mean
