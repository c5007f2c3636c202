"""Figures of training and evaluation."""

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
    """Test results over the rounds, and returns, per policy; before them, training if given."""
    figure = Figure(figsize=(9 if curve is None else 13, 3.8), layout="constrained")
    *others, over_rounds, returns = figure.subplots(1, 2 if curve is None else 3)
    if curve is not None:
        _draw_training(others[0], curve)

    metric = "accuracy" if "accuracy" in rounds else "loss"
    names = list(episodes["policy"].unique())
    for index, name in enumerate(names):
        means = rounds[rounds["policy"] == name].groupby("round")[metric].mean()
        over_rounds.plot(
            means, color=f"C{index}", linewidth=1.3 if index else 2.6, zorder=2 if index else 3
        )
        values = episodes.loc[episodes["policy"] == name, "return"]
        low, high = bootstrap_interval(values)
        returns.plot([low, high], [index, index], color=f"C{index}", linewidth=2)
        returns.plot(values.mean(), index, "o", color=f"C{index}")
    over_rounds.set(title="Unseen episodes", xlabel="round", ylabel=f"test {metric}")
    firsts = episodes.drop_duplicates("policy").to_dict("records")
    labels = [marked(each["policy"], each, OF_POLICIES) for each in firsts]
    returns.set_yticks(range(len(names)), labels, parse_math=False)
    for index, label in enumerate(returns.get_yticklabels()):
        label.set_color(f"C{index}")
    returns.set(title="Return, with 95% intervals", xlabel="return per device")
    returns.invert_yaxis()
    for axes in (over_rounds, returns):
        tidy(axes)
    return figure


def _draw_training(axes: Axes, curve: pd.DataFrame) -> None:
    axes.plot(curve["steps"] / 1000, curve["return"], marker=".")
    axes.set(title="Training", xlabel="thousand device-steps", ylabel="return per device")
    tidy(axes)


def tidy(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
