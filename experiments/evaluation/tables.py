"""The tables that people read, from a summary."""

import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from cflenv.experiments.evaluation.contests import Contest
from cflenv.experiments.evaluation.formats import Table
from cflenv.experiments.evaluation.marks import MARKS, OF_EPISODES, OF_POLICIES, in_words, marked
from cflenv.experiments.evaluation.metrics import MEASURES, METRICS, known_columns, shown_metrics
from cflenv.policies.differences import spelled_out

# A scenario sets the scale of these, so any number of decimals can be too few.
_OF_ANY_SCALE = ("energy_j", "latency_s")
_ATTACK = "attack.kind"
_GAPS = {"gap": "first's lead [95%]", "variant_gap": "first variant's lead [95%]"}


def tables(summary: pd.DataFrame, metrics: Sequence[str] = ()) -> list[Table]:
    """Those of each scenario, after an overview if there are several."""
    scenarios = [cells for _, cells in summary.groupby("scenario", sort=False)]
    found = [
        each for cells in scenarios for each in (scenario_table(cells), *pivots(cells, metrics))
    ]
    return [overview(summary), *found] if len(scenarios) > 1 else found


def comparison_table(summary: pd.DataFrame) -> Table:
    """Of policies on one scenario, whose summary has no columns to say which."""
    title = f"Means over {summary['num_seeds'].max()} unseen episodes"
    return scenario_table(pd.DataFrame({"scenario": title, "variant": "", **summary}))


def grid_keys(summary: pd.DataFrame) -> list[str]:
    columns = list(summary.columns)
    return columns[2 : columns.index("policy")]


def varied_keys(summary: pd.DataFrame) -> list[str]:
    return [key for key in grid_keys(summary) if summary[key].nunique() > 1]


def overview(summary: pd.DataFrame) -> Table:
    names, headings = [*grid_keys(summary), "policy"], list(summary["scenario"].unique())
    contest = Contest(dict.fromkeys(range(len(headings)), "return"), varied_keys(summary))
    entries = _side_by_side(summary, names, "return")
    return _table("Mean return", names, headings, entries, summary, contest)


def score_table(summary: pd.DataFrame, overall: pd.DataFrame) -> Table:
    """Each scenario's normalized score, after their interquartile mean."""
    names = [*grid_keys(summary), "policy"]
    entries = _side_by_side(summary, names, "score")
    for entry, row in zip(entries, overall.to_dict("records"), strict=True):
        entry["numbers"][:0] = [_number(row["rank"], 0), _interval(row, "iqm")]
    headings = ["rank", "IQM [95%]", *summary["scenario"].unique()]
    contest = Contest(dict.fromkeys(range(1, len(headings)), "score"), varied_keys(summary))
    notes = [
        "IQM: the interquartile mean over all runs and the scenarios with a score, with a "
        "stratified bootstrap interval.",
        *_scales(summary),
    ]
    return _table("Normalized score", names, headings, entries, summary, contest, notes)


def pivots(cells: pd.DataFrame, metrics: Sequence[str]) -> list[Table]:
    """Of a scenario under two keys or more, with a column per value of one, such as the attack."""
    keys = varied_keys(cells)
    if len(keys) < 2:
        return []
    # Rules are rivals, as policies are; other settings are conditions that they meet.
    conditions = [key for key in keys if not key.startswith("aggregation.")]
    across = _ATTACK if _ATTACK in keys else (conditions or keys)[-1]
    rows, headings = [key for key in keys if key != across], list(cells[across].unique())
    within = [key for key in rows if key in conditions]
    return [
        _table(
            f"Mean {METRICS[metric].heading} on {cells['scenario'].iloc[0]}, by {across}",
            [*rows, "policy"],
            headings,
            _side_by_side(cells, [*rows, "policy"], metric),
            cells,
            Contest(dict.fromkeys(range(len(headings)), metric), within, within != rows),
            _scales(cells) if metric == "score" else [],
        )
        for metric in shown_metrics(cells, metrics)
    ]


def _side_by_side(summary: pd.DataFrame, names: list[str], metric: str) -> list[dict[Any, Any]]:
    """An entry for the cells that share their ``names``, with a number for each."""

    def text(cell: dict[Any, Any]) -> str:
        number = _measure(metric, cell[metric])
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
    # no_links would win every cost.
    goals = {f"{name} [95%]": name for name in ("return", "score", "accuracy", "loss")}
    contest = Contest(
        {index: goals[each] for index, each in enumerate(headings) if each in goals},
        varied_keys(cells),
    )
    return _table(first["scenario"], names, headings, entries, cells, contest, _scales(cells))


def _table(
    title: str,
    names: list[str],
    headings: Sequence[str],
    entries: list[dict[Any, Any]],
    cells: pd.DataFrame,
    contest: Contest,
    remarks: Sequence[str] = (),
) -> Table:
    """Each entry has its names, its marks and its ``numbers``. The centralized ones go last."""
    contest.decide(entries)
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
    notes = [*remarks, *legend, *notes]
    num_apart = sum(entry["centralized"] for entry in entries)
    return Table(title, [*names, *headings], rows, len(names), num_apart, notes, contest.note)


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
