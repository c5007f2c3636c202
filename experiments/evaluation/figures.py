"""Figures of training and evaluation."""

from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cflenv.experiments.common.statistics import bootstrap_interval
from cflenv.experiments.evaluation.marks import OF_POLICIES, marked


def learning_curve_figure(curve: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    _draw_training(figure.subplots(), curve)
    return figure


def comparison_figure(
    rounds: pd.DataFrame, episodes: pd.DataFrame, curve: pd.DataFrame | None = None
) -> Figure:
    """Test results over the rounds, their last values, and returns; before them training, if given.

    The first policy stands out.
    """
    widths = [4, 3, 3] if curve is None else [3, 4, 3, 3]
    figure = Figure(figsize=(1.1 * sum(widths), 3.8), layout="constrained")
    *others, over_rounds, at_end, returns = figure.subplots(1, len(widths), width_ratios=widths)
    if curve is not None:
        _draw_training(others[0], curve)

    metric = "accuracy" if "accuracy" in rounds else "loss"
    by_return = episodes.groupby("policy")["return"].mean().sort_values(ascending=False).index
    firsts = episodes.drop_duplicates("policy").set_index("policy", drop=False)
    for place, name in enumerate(by_return):
        index, own = firsts.index.get_loc(name), episodes[episodes["policy"] == name]
        style: dict[str, Any] = {"color": f"C{index}", "alpha": 0.55 if index else 1}
        means = rounds[rounds["policy"] == name].groupby("round")[metric].mean()
        over_rounds.plot(means, linewidth=1.3 if index else 3, zorder=2 if index else 3, **style)
        _draw_mean(at_end, place, own[metric], "{:.2f}", style)
        _draw_mean(returns, place, own["return"], "{:.0f}", style)
    over_rounds.set(title="Unseen episodes", xlabel="round", ylabel=f"test {metric}")
    labels = [marked(name, firsts.loc[name].to_dict(), OF_POLICIES) for name in by_return]
    at_end.set_yticks(range(len(labels)), labels, parse_math=False)
    for name, label in zip(by_return, at_end.get_yticklabels(), strict=True):
        index = firsts.index.get_loc(name)
        label.set(color=f"C{index}", fontweight="normal" if index else "bold")
    at_end.set(title="At the end", xlabel=f"test {metric}")
    returns.set(title="With 95% intervals", xlabel="return per device", yticks=[])
    for axes in (at_end, returns):
        axes.set(xmargin=0.2, ylim=(len(labels) - 0.5, -0.9))
    for axes in (over_rounds, at_end, returns):
        tidy(axes)
    return figure


def _draw_mean(axes: Axes, place: int, values: pd.Series, form: str, style: dict[str, Any]) -> None:
    axes.plot(bootstrap_interval(values), [place, place], linewidth=3, **style)
    axes.plot(mean := values.mean(), place, "o", **style)
    axes.annotate(
        form.format(mean), (mean, place), (0, 5), textcoords="offset points", ha="center", size=8
    )
    if style["alpha"] == 1:
        axes.axvline(mean, linestyle=":", linewidth=1, **style)


def _draw_training(axes: Axes, curve: pd.DataFrame) -> None:
    axes.plot(curve["steps"] / 1000, curve["return"], marker=".")
    axes.set(title="Training", xlabel="thousand device-steps", ylabel="return per device")
    tidy(axes)


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
