"""Learning curves, and accuracy against what it costs."""

from functools import partial
from typing import NamedTuple

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cflenv.experiments.benchmarking.results import Results
from cflenv.experiments.common.statistics import BAND_RESAMPLES, estimate, mean, sample
from cflenv.experiments.evaluation import metrics
from cflenv.experiments.evaluation.summary import KEYS

_COLORS = (
    *("#111111", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00"),
    *("#56b4e9", "#7f7f7f", "#6a3d9a", "#8c510a", "#a6b400", "#e7298a"),
)
# Matplotlib's markers, and the characters that look like them.
_SHAPES = (("o", "●"), ("s", "■"), ("^", "▲"), ("D", "◆"), ("v", "▼"))
NUM_STYLES = len(_COLORS)

_COSTS = {
    "leakage": "leakage to the worst receiver",
    "energy_j": "energy per device and round (mJ)",
    "latency_s": "delay per round (ms)",
}
_PROGRESS = {"round": "round", "spent_j": "energy spent per device (J)"}
_band = partial(estimate, mean, num_resamples=BAND_RESAMPLES)


class Style(NamedTuple):
    color: str
    marker: str
    glyph: str


def style(index: int) -> Style:
    return Style(_COLORS[index], *_SHAPES[index % len(_SHAPES)])


def charts(results: Results, cells: pd.DataFrame) -> Figure:
    """Six panels for some rows of the summary; bands and bars are 95% intervals."""
    figure = Figure(figsize=(11.5, 6.4))
    figure.subplots_adjust(0.06, 0.08, 0.99, 0.95, wspace=0.26, hspace=0.36)
    curves, trade_offs = figure.subplots(2, 3)
    known = metrics.known_columns(cells)
    quality = metrics.quality(cells)
    pairs = [("round", quality), ("spent_j", quality), ("round", "return")]
    by_cell = results.rounds.groupby(KEYS)
    for index, cell in enumerate(cells.to_dict("records")):
        if not cell["num_seeds"]:
            continue
        rounds = by_cell.get_group(tuple(cell[key] for key in KEYS))
        for axes, (x, y) in zip(curves, pairs, strict=True):
            _draw_curve(axes, rounds, x, y, style(index))
        last = rounds[rounds["round"] == rounds["round"].max()]
        for axes, cost in zip(trade_offs, _COSTS, strict=True):
            if cost in known:
                costs = sample(last, cost) * metrics.METRICS[cost].factor
                _draw_point(axes, costs, sample(last, quality), style(index))

    for axes, (x, y) in zip(curves, pairs, strict=True):
        axes.set(xlabel=_PROGRESS[x], ylabel="return so far" if y == "return" else f"test {y}")
    for axes, (cost, label) in zip(trade_offs, _COSTS.items(), strict=True):
        axes.set(xlabel=label, ylabel=f"final test {quality}", visible=cost in known)
    best = "upper" if quality == "accuracy" else "lower"
    curves[0].set_title("Learning curves", loc="left", fontweight="bold")
    first_shown = next(axes for axes in trade_offs if axes.get_visible())
    first_shown.set_title(f"Trade-offs: {best} left is best", loc="left", fontweight="bold")
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        # A poisoned model's loss can be many orders above the others'.
        if (
            axes.get_ylabel().endswith("loss")
            and cells["loss"].max() > 30 * cells["loss"].min() > 0
        ):
            axes.set_yscale("log")
    return figure


def _draw_curve(axes: Axes, rounds: pd.DataFrame, x: str, y: str, look: Style) -> None:
    by_round = rounds.groupby("round")
    along = by_round[x].mean()
    axes.plot(
        along,
        by_round[y].mean(),
        color=look.color,
        marker=look.marker,
        markersize=3.5,
        linewidth=1.3,
    )
    if x == "round" and y != "return":
        _, low, high = zip(*(_band(sample(tested, y)) for _, tested in by_round), strict=True)
        axes.fill_between(along, low, high, color=look.color, alpha=0.12, linewidth=0)


def _draw_point(axes: Axes, across: pd.DataFrame, up: pd.DataFrame, look: Style) -> None:
    x, y = _band(across), _band(up)
    axes.plot([x.low, x.high], [y.value] * 2, color=look.color, linewidth=1)
    axes.plot([x.value] * 2, [y.low, y.high], color=look.color, linewidth=1)
    axes.plot(
        x.value, y.value, look.marker, color=look.color, markersize=7, markeredgecolor="white"
    )
