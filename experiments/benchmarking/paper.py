"""How a figure for one column of a paper is drawn. In each, a name is only ever text."""

import math
import textwrap
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import Formatter, MaxNLocator, NullLocator

from cflenv.experiments.benchmarking.charts import Style
from cflenv.experiments.common.statistics import Estimate
from cflenv.experiments.evaluation.figures import tidy

WIDTH_IN = 3.4  # a column of IEEE's is 3.5 inches wide, and one of ACM's 3.3
_LINE_IN = 0.125  # of text
_LINE_CHARACTERS = 48
_FONT = "DejaVu Sans"  # comes with Matplotlib
_SETTINGS: dict[Any, Any] = {
    "font.family": _FONT,
    "font.size": 7,
    "axes.labelsize": 7.5,
    "figure.labelsize": 7.5,
    "legend.frameon": False,
    "legend.borderpad": 0,
    "legend.handlelength": 1.5,
    "legend.handletextpad": 0.5,
    "legend.columnspacing": 1.2,
    "legend.labelspacing": 0.3,
    "axes.linewidth": 0.6,
    "grid.linewidth": 0.5,
    "lines.linewidth": 1,
    "lines.markersize": 3.5,
    "text.parse_math": False,
}
_RULE: dict[str, Any] = {"color": "0.3", "linewidth": 0.6, "zorder": 1}
_PLAIN = "{x:g}"
_IDLE = "idle network or rule"


class Series(NamedTuple):
    name: str
    style: Style
    estimates: Sequence[Estimate]
    idle: Sequence[int] = ()  # the indices of the estimates that say nothing of links or rules

    @property
    def values(self) -> np.ndarray:
        """``[estimates, 3]``, where one that diverged is missing."""
        return np.where(np.isfinite(self.estimates), self.estimates, np.nan)


def paper_style() -> AbstractContextManager[None]:
    """Figures are drawn and saved in it. It also keeps a user's ``usetex`` away from names."""
    return matplotlib.style.context(["default", _SETTINGS])


def rows_figure(rows: Sequence[Series], label: str, marks: Sequence[float]) -> Figure:
    """A named row for each series' one estimate, with lines across at ``marks``."""
    names = [_text(row.name, 20) for row in rows]
    heights = np.array([1.4 + name.count("\n") for name in names])
    figure = _figure(0.55 + _LINE_IN * (heights.sum() + _text(label).count("\n")))
    axes, places = figure.subplots(), heights.cumsum() - heights / 2
    values = np.array([row.values for row in rows])
    for place, row, (value, low, high) in zip(places, rows, values[:, 0], strict=True):
        axes.plot([low, high], [place, place], color=row.style.color)
        axes.plot(value, place, row.style.marker, color=row.style.color)
    for mark in marks:
        axes.axvline(mark, **_RULE)
    axes.set_yticks(places, names)
    axes.set_ylim(heights.sum() + 0.2, -0.2)
    axes.tick_params(axis="y", length=0)
    # A scale that holds the worst policy cannot be read to the digits that part the best ones.
    for place, number in zip(places, _alike([row.estimates[0].value for row in rows]), strict=True):
        where = ("axes fraction", "data")
        axes.annotate(number, (1, place), (30, 0), where, "offset points", ha="right", va="center")
    note = _scale(axes, "x", values, is_gap=list(marks) == [0])
    figure.supxlabel(f"{_text(label)}\n95% intervals{note and '; '}{note}")
    return figure


def panels_figure(series: Sequence[Series], rounds: np.ndarray, label: str, is_gap: bool) -> Figure:
    """A small panel for each curve, on a scale of its own, so that none hides another."""
    num_columns = 2 if len(series) in (2, 4) else min(len(series), 3)
    num_rows = math.ceil(len(series) / num_columns)
    names = [_text(each.name, _LINE_CHARACTERS // num_columns - 3) for each in series]
    title_in = _LINE_IN * max(name.count("\n") for name in names)
    figure = _figure(0.5 + num_rows * (0.5 + 1.1 / num_columns + title_in))
    for number, (each, name) in enumerate(zip(series, names, strict=True), 1):
        axes = figure.add_subplot(num_rows, num_columns, number)
        _draw_curve(axes, each._replace(style=each.style._replace(marker="")), rounds)
        if is_gap:
            axes.axhline(0, **_RULE)
        axes.set_title(name, fontsize="medium", pad=3)
        axes.tick_params(labelsize=6, length=2, pad=1.5)
        axes.xaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10], integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(_PLAIN)
        tidy(axes)
    figure.suptitle(_text(label), fontsize=_SETTINGS["axes.labelsize"])
    figure.supxlabel("round; 95% bands")
    return figure


def grid_figure(
    series: Sequence[Series], along: Sequence[str], x_label: str, y_label: str, is_gap: bool
) -> Figure:
    """Lines with bands if ``along`` holds numbers, and otherwise points with bars."""
    figure, numbers = _figure(2.2), _as_numbers(along)
    axes = figure.subplots()
    shifts = np.linspace(-0.42, 0.42, len(series) + 2)[1:-1]
    entries = []
    for each, shift in zip(series, shifts, strict=True):
        x = np.arange(len(along)) + shift if numbers is None else numbers
        line = _draw_points(axes, each, x) if numbers is None else _draw_curve(axes, each, x)
        entries.append((line, each.name))
        idle, look = list(each.idle), each.style
        axes.plot(x[idle], each.values[idle, 0], look.marker, color=look.color, mfc="white")
    if any(each.idle for each in series):
        entries.append((Line2D([], [], ls="", marker="o", color="0.3", mfc="white"), _IDLE))
    if is_gap:
        axes.axhline(0, **_RULE)
    note = _scale(axes, "y", np.array([each.values for each in series]), is_gap)
    if numbers is None:
        _mark_categories(axes, along)
    else:
        _mark_numbers(axes, np.sort(numbers))
    axes.set(xlabel=_text(x_label), ylabel=f"{_text(y_label, 34)}\n{note}".strip())
    _add_legend(figure, entries)
    return figure


def cost_figure(series: Sequence[tuple[Series, np.ndarray]], x_label: str, y_label: str) -> Figure:
    """Curves over the rounds, each against its own running cost."""
    figure = _figure(2.2)
    axes = figure.subplots()
    entries = [(_draw_curve(axes, each, costs), each.name) for each, costs in series]
    totals = [costs[-1] for _, costs in series]
    if max(totals) > 30 * min(totals) > 0:
        axes.set_xscale("log")
    note = _scale(axes, "y", np.array([each.values for each, _ in series]), is_gap=False)
    axes.set(xlabel=_text(x_label), ylabel=f"{_text(y_label, 34)}\n{note}".strip())
    _add_legend(figure, entries)
    return figure


def _draw_curve(axes: Axes, series: Series, x: np.ndarray) -> Line2D:
    order, look = x.argsort(), series.style
    middle, low, high = series.values[order].T
    axes.fill_between(x[order], low, high, color=look.color, alpha=0.17, linewidth=0)
    return axes.plot(x[order], middle, color=look.color, marker=look.marker)[0]


def _draw_points(axes: Axes, series: Series, x: np.ndarray) -> Line2D:
    middle, low, high = series.values.T
    axes.vlines(x, low, high, color=series.style.color)
    return axes.plot(x, middle, series.style.marker, color=series.style.color)[0]


def _mark_numbers(axes: Axes, x: np.ndarray) -> None:
    # Values such as 1, 10 and 100 were meant as ratios.
    if len(x) > 2 and x[0] > 0 and (x[1:] / x[:-1]).min() >= 1.9 and x[-1] >= 8 * x[0]:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xticks(x[:: 1 + len(x) // 7])
    elif np.diff(x).min() > np.ptp(x) / 7:
        axes.set_xticks(x)
    axes.xaxis.set_major_formatter(_PLAIN)


def _mark_categories(axes: Axes, along: Sequence[str]) -> None:
    names, places = [_text(each, 20) for each in along], range(len(along))
    is_crowded = len(names) * (1 + max(map(len, names))) > 42
    slant = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(places, names, minor=False, **slant)
    axes.set_xlim(-0.5, len(along) - 0.5)
    axes.grid(False, axis="x")
    for place in places[1::2]:
        axes.axvspan(place - 0.5, place + 0.5, color="0.95", linewidth=0, zorder=0)


def _add_legend(figure: Figure, entries: Sequence[tuple[Line2D, str]]) -> None:
    """Above the axes, in room that is added for it."""
    names = [_text(name, _LINE_CHARACTERS - 6) for _, name in entries]
    longest = max(len(line) for name in names for line in name.splitlines())
    num_columns = min(max(_LINE_CHARACTERS // (longest + 3), 1), 4)
    num_lines = math.ceil(sum(1 + name.count("\n") for name in names) / num_columns)
    figure.set_figheight(figure.get_figheight() + 1.1 * _LINE_IN * num_lines)
    # Matplotlib would drop a label that starts with an underscore.
    lines, stand_ins = [line for line, _ in entries], ["name"] * len(names)
    legend = figure.legend(lines, stand_ins, loc="outside upper center", ncols=num_columns)
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set_text(name)


def _scale(axes: Axes, name: str, values: np.ndarray, is_gap: bool) -> str:
    """Keep small values apart beside far larger ones, and say so in words for the label."""
    axis, note = getattr(axes, f"{name}axis"), ""
    sizes = np.abs(np.nan_to_num(values))
    # Of gaps, the series nearest to the first policy are the ones that matter.
    typical = sizes.max((1, 2)) if is_gap else np.median(sizes[..., 0], keepdims=True)
    small = typical[typical > 0].min(initial=np.inf)
    if sizes[..., 0].max() > 30 * small:
        linear = 10 ** np.ceil(np.log10(small))
        getattr(axes, f"set_{name}scale")("symlog", linthresh=linear)
        axis.set_minor_locator(NullLocator())
        axis.get_major_locator().set_params(numticks=6)
        axes.autoscale_view()
        note = f"log scale past ±{linear:g}"
    else:
        axis.set_major_locator(MaxNLocator(4 if name == "x" else 6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(_PLAIN)
    tidy(axes)
    return note


def _figure(height_in: float) -> Figure:
    return Figure(figsize=(WIDTH_IN, height_in), layout="constrained")


def _as_numbers(texts: Sequence[str]) -> np.ndarray | None:
    try:
        numbers = np.array(texts, float)
    except ValueError:
        return None
    return numbers if len(numbers) > 1 and np.isfinite(numbers).all() else None


def _alike(values: Sequence[float]) -> list[str]:
    """With the decimals that give the largest three digits.

    >>> _alike([63.44, 0.84, 5]), _alike([2.5e7, 1.25])
    (['63.4', '0.8', '5.0'], ['2e+07', '1'])
    """
    largest = max((abs(each) for each in values if 0 < abs(each) < math.inf), default=1)
    decimals = 2 - math.floor(math.log10(largest))
    form = f".{max(decimals, 1 if largest < 1000 else 0)}f" if -3 < decimals < 5 else ".1g"
    return [Formatter.fix_minus(f"{each:{form}}") for each in values]


def _text(text: str, width: int = _LINE_CHARACTERS) -> str:
    """On short lines. A character that the font lacks is spelled as its code point."""
    font = get_font(findfont(_FONT))
    known = (each if font.get_char_index(ord(each)) else f"<U+{ord(each):04X}>" for each in text)
    return textwrap.fill("".join(known), width)
