"""The tables that people read, from a summary."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from cflenv.experiments.evaluation.formats import Table
from cflenv.experiments.evaluation.marks import MARKS, OF_EPISODES, OF_POLICIES, in_words, marked
from cflenv.policies.differences import spelled_out

# Each column's heading, the factor to its unit, and its decimals.
MEASURES = {
    "accuracy": ("accuracy", 1, 3),
    "loss": ("loss", 1, 3),
    "leakage": ("leakage", 1, 3),
    "energy_j": ("energy (mJ)", 1000, 3),
    "latency_s": ("delay (ms)", 1000, 0),
    "links": ("links", 1, 2),
    "byzantine_links": ("Byz. links", 1, 2),
    "dropped_links": ("dropped", 1, 2),
    "fallbacks": ("fallbacks", 1, 2),
}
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
    entries = [
        {
            **dict(zip(names, key, strict=True)),
            **cells[list(OF_POLICIES)].any(),
            "numbers": [
                marked(_number(cell["return"], 1), cell, OF_EPISODES)
                if cell["num_seeds"]
                else "failed"
                for cell in cells.to_dict("records")
            ],
        }
        for key, cells in summary.groupby(names, sort=False)
    ]
    return _table("Mean return", names, list(summary["scenario"].unique()), entries, summary)


def scenario_table(cells: pd.DataFrame) -> Table:
    known, first = set(cells.dropna(axis="columns", how="all")), cells.iloc[0]
    axes = {"gap": "policy", "variant_gap": "variant"}
    gaps = [name for name in _GAPS if name in known and cells[axes[name]].nunique() > 1]
    measures = [
        name for name in MEASURES if name in known - {"loss" if "accuracy" in known else ""}
    ]
    ranks = ["rank"] if cells["policy"].nunique() > 1 else []

    def numbers(cell: dict[Any, Any]) -> Iterator[str]:
        yield from (_number(cell[name], 0) for name in ranks)
        yield _interval(cell, "return") if cell["num_seeds"] else "failed"
        for name in gaps:
            yield "" if cell[axes[name]] == first[axes[name]] else _interval(cell, name, "+")
        yield from (_measure(name, cell[name]) for name in measures)

    headings = [
        *ranks,
        "return [95%]",
        *(_GAPS[name] for name in gaps),
        *(MEASURES[name][0] for name in measures),
    ]
    entries = [cell | {"numbers": list(numbers(cell))} for cell in cells.to_dict("records")]
    return _table(first["scenario"], [*grid_keys(cells), "policy"], headings, entries, cells)


def _table(
    title: str,
    names: list[str],
    headings: Sequence[str],
    entries: list[dict[Any, Any]],
    cells: pd.DataFrame,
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
    return Table(title, [*names, *headings], rows, len(names), num_apart, legend + notes)


def _origins(played: pd.DataFrame) -> list[str]:
    """What each policy was made for. Scenarios and variants are named only where that varies."""
    notes = []
    for made_for, alike in played.groupby("made_for", sort=False):
        holders = []
        for policy, some in alike.groupby("policy", sort=False):
            every = played[played["policy"] == policy]
            axes = [key for key in ("scenario", "variant") if every[key].nunique() > 1]
            if len(some) == len(every):
                holders.append(str(policy))
            else:
                places = some[axes].agg(" with ".join, axis="columns")
                holders.append(f"{policy} (on {'; '.join(places)})")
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
    _, factor, decimals = MEASURES[name]
    if name in _OF_ANY_SCALE and abs(value * factor) < 10 ** (1 - decimals):
        return f"{value * factor:.2g}"
    return _number(value * factor, decimals)


def _number(value: float, decimals: int, sign: str = "") -> str:
    if math.isnan(value):
        return ""
    return f"{value:{sign}.{decimals}f}" if abs(value) < 1e6 else f"{value:{sign}.1e}"


def _interval(cell: dict[Any, Any], name: str, sign: str = "") -> str:
    """One seed tells nothing of the spread, so it gets no interval."""
    mean, low, high = (_number(cell[name + end], 1, sign) for end in ("", "_low", "_high"))
    return f"{mean} [{low}, {high}]" if mean and cell["num_seeds"] > 1 else mean
