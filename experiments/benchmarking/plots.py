"""Which figures a benchmark gives for a paper, and the numbers in them."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cflenv.experiments.benchmarking.charts import NUM_STYLES, Style, style
from cflenv.experiments.benchmarking.fingerprints import file_stem
from cflenv.experiments.benchmarking.paper import (
    Series,
    cost_figure,
    grid_figure,
    panels_figure,
    paper_style,
    rows_figure,
)
from cflenv.experiments.benchmarking.results import Results
from cflenv.experiments.common.output import save_figure
from cflenv.experiments.common.statistics import (
    BAND_RESAMPLES,
    MISSING,
    Estimate,
    estimate,
    lead,
    mean,
    sample,
)
from cflenv.experiments.evaluation.marks import MARKS, OF_EPISODES, OF_POLICIES, marked
from cflenv.experiments.evaluation.metrics import METRICS, shown_metrics
from cflenv.experiments.evaluation.summary import KEYS
from cflenv.experiments.evaluation.tables import varied_keys

Figures = Iterator[tuple[str, Figure]]
Cell = dict[Any, Any]  # a row of the summary

_PRINT_DPI = 300
_MAX_ROWS = 30
_COSTS = {"time": ("elapsed_s", "time (s)"), "energy": ("spent_j", "energy per device (J)")}


def save_figures(results: Results, folder: Path, curves: bool) -> None:
    folder.mkdir()
    with paper_style():
        for name, figure in figures(results, curves):
            stem = re.sub(r"^\.", "_.", file_stem(name))  # or ./mine.toml would give hidden files
            save_figure(figure, folder / f"{stem}.png", dpi=_PRINT_DPI)
            # The layout takes longer than the drawing, and is the same again.
            figure.set_layout_engine(None)
            save_figure(figure, folder / f"{stem}.pdf")


def figures(results: Results, curves: bool) -> Figures:
    """Each with the words of its file's name."""
    plots = _Plots(results)
    for _, rows in results.overall.dropna(subset="iqm").groupby("variant", sort=False):
        yield from plots.interquartile_means(rows)
    for scenario, cells in results.summary.groupby("scenario", sort=False):
        for metric in shown_metrics(cells, results.metrics):
            name = f"{scenario}_{metric}"
            if curves and metric in ("accuracy", "loss"):
                yield from plots.against_costs(cells, metric, name)
            if not plots.varied:
                yield from plots.without_grid(cells, metric, name, curves)
            for key in plots.varied:
                yield from plots.against_key(cells, metric, key, name, is_gap=False)
                if len(plots.policies) > 1 and metric != "score":
                    yield from plots.against_key(cells, metric, key, f"{name}_gap", is_gap=True)


class _Plots:
    def __init__(self, results: Results) -> None:
        self.results, summary = results, results.summary
        self.varied = varied_keys(summary)
        self.policies = list(summary["policy"].unique())
        self.first = self.policies[0]
        self.episodes = dict(list(self.results.episodes.groupby(KEYS)))

    def interquartile_means(self, rows: pd.DataFrame) -> Figures:
        series = [self._series(row, [_saved(row, "iqm")]) for row in _in_order(rows, "iqm")]
        name, setting = _setting(rows.iloc[0].to_dict(), self.varied)
        label = f"IQM of the normalized score{setting}"
        for part, some in _parts(f"iqm{name}", series, _MAX_ROWS):
            yield part, rows_figure(some, label, marks=[0, 100])

    def without_grid(self, cells: pd.DataFrame, metric: str, name: str, curves: bool) -> Figures:
        """The gaps to the first policy, or if there are none the metric itself."""
        played = _in_order(cells.dropna(subset=metric), metric)
        others = [cell for cell in played if cell["policy"] != self.first]
        is_gap = 0 < len(others) < len(played) and metric != "score"
        shown, label = others if is_gap else played, self._label(metric, is_gap)
        name += "_gap" * is_gap
        if len(played) > 1:
            series = [self._series(cell, [self._at_end(cell, metric, is_gap)]) for cell in shown]
            for part, some in _parts(name, series, _MAX_ROWS):
                yield part, rows_figure(some, label, marks=[0] if is_gap else [])
        rounds = self.results.rounds[self.results.rounds["scenario"] == played[0]["scenario"]]
        if not curves or metric not in rounds or rounds["round"].nunique() < 2:
            return
        tested = {round: dict(list(rows.groupby(KEYS))) for round, rows in rounds.groupby("round")}
        series = [
            self._series(cell, [self._of(each, cell, metric, is_gap) for each in tested.values()])
            for cell in shown
        ]
        for part, some in _parts(f"{name}_by_round", series, NUM_STYLES):
            yield part, panels_figure(some, np.array(list(tested)), label, is_gap)

    def against_costs(self, cells: pd.DataFrame, metric: str, name: str) -> Figures:
        """A curve for each policy and variant, against time and against energy."""
        by_cell, curves = self.results.rounds.groupby(KEYS), []
        for index, cell in enumerate(cells.dropna(subset=metric).to_dict("records")):
            tested = by_cell.get_group(tuple(cell[key] for key in KEYS)).groupby("round")
            found = [
                estimate(mean, sample(rows, metric), num_resamples=BAND_RESAMPLES)
                for _, rows in tested
            ]
            words = [
                f"{key.removesuffix('.kind').split('.')[-1]}={cell[key]}" for key in self.varied
            ]
            if len(self.policies) > 1 or not words:
                words.insert(0, marked(cell["policy"], cell, MARKS))
            curves.append((Series(", ".join(words), _style(index), found), tested))
        for cost, (column, label) in _COSTS.items():
            series = [(each, tested[column].mean().to_numpy()) for each, tested in curves]
            for part, some in _parts(f"{name}_by_{cost}", series, NUM_STYLES):
                yield part, cost_figure(some, label, METRICS[metric].heading)

    def against_key(
        self, cells: pd.DataFrame, metric: str, key: str, name: str, *, is_gap: bool
    ) -> Figures:
        """A series per policy, or if there is only one, per value of another key.

        Each setting of the remaining keys has a figure of its own.
        """
        fixed = [each for each in self.varied if each != key]
        axis = fixed.pop() if fixed and len(self.policies) == 1 else "policy"
        prefix = "" if axis == "policy" or axis.endswith(".kind") else f"{axis}="
        for _, panel in cells.groupby(fixed, sort=False) if fixed else [((), cells)]:
            series = []
            for index, (value, line) in enumerate(panel.groupby(axis, sort=False)):
                found = [self._at_end(cell, metric, is_gap) for cell in line.to_dict("records")]
                idle = np.flatnonzero(line[list(OF_EPISODES)].any(axis="columns")).tolist()
                if not ((is_gap and value == self.first) or set(found) == {MISSING}):
                    text = _marked(f"{prefix}{value}", line)
                    series.append(Series(text, _style(index), found, idle))
            suffix, setting = _setting(panel.iloc[0].to_dict(), fixed)
            along = list(panel[key].unique())
            for part, some in _parts(f"{name}_by_{key}{suffix}", series, NUM_STYLES):
                yield (
                    part,
                    grid_figure(some, along, key + setting, self._label(metric, is_gap), is_gap),
                )

    def _at_end(self, cell: Cell, metric: str, is_gap: bool) -> Estimate:
        """As in the summary where that has it, so that figures and tables agree."""
        column = f"{metric}_gap".removeprefix("return_") if is_gap else metric
        if f"{column}_low" in cell:
            return _saved(cell, column)
        return self._of(self.episodes, cell, metric, is_gap)

    def _of(
        self, played: dict[Any, pd.DataFrame], cell: Cell, metric: str, is_gap: bool
    ) -> Estimate:
        policies = [self.first] * is_gap + [cell["policy"]]
        keys = [(cell["scenario"], cell["variant"], policy) for policy in policies]
        if not all(key in played for key in keys):
            return MISSING
        samples = [sample(played[key], metric) * METRICS[metric].factor for key in keys]
        return estimate(lead if is_gap else mean, *samples, num_resamples=BAND_RESAMPLES)

    def _series(self, row: Cell, estimates: Sequence[Estimate]) -> Series:
        """A policy looks the same in every figure."""
        look = _style(self.policies.index(row["policy"]))
        return Series(marked(row["policy"], row, MARKS), look, estimates)

    def _label(self, metric: str, is_gap: bool) -> str:
        own = self.results.summary[self.results.summary["policy"] == self.first]
        gap = f" gap: {_marked(self.first, own)} \N{MINUS SIGN} policy"
        return METRICS[metric].heading + gap * is_gap


def _marked(name: str, cells: pd.DataFrame) -> str:
    return marked(name, cells[list(OF_POLICIES)].any().to_dict(), OF_POLICIES)


def _setting(row: Cell, keys: Sequence[str]) -> tuple[str, str]:
    """The row's values of the keys, to follow a file's name and to follow a label."""
    values = ", ".join(f"{key}={row[key]}" for key in keys)
    return "".join(f"_{key}-{row[key]}" for key in keys), values and f" ({values})"


def _style(index: int) -> Style:
    return style(index % NUM_STYLES)


def _saved(row: Cell, column: str) -> Estimate:
    found = Estimate(row[column], row[f"{column}_low"], row[f"{column}_high"])
    return MISSING if pd.isna(found.value) else found


def _in_order(rows: pd.DataFrame, column: str) -> list[Cell]:
    """The best first, and the centralized ones apart."""
    rising = column in METRICS and not METRICS[column].more_is_better
    order = rows.sort_values(["centralized", column], ascending=[True, rising], kind="stable")
    return order.to_dict("records")


def _parts[T](name: str, series: list[T], size: int) -> Iterator[tuple[str, list[T]]]:
    for number, start in enumerate(range(0, len(series), size), 1):
        yield name if number == 1 else f"{name}_{number}", series[start : start + size]
