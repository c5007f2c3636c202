"""Drawing Odeyomi's figures."""

import numpy as np
from matplotlib.figure import Figure

from cflenv.experiments.reproductions.odeyomi_panels import Run


def convergence_figure(runs: list[Run]) -> Figure:
    figure = Figure(figsize=(10.5, 3), layout="constrained")
    # Models that drift away need a scale of their own.
    panels = figure.subplots(1, 3, sharey=all(run.converged for run in runs))
    for axes, run in zip(panels, runs, strict=True):
        panel, t = run.panel, np.arange(1, run.norm.shape[1] + 1)
        low, high = np.quantile(run.norm, [0.05, 0.95], axis=(0, 2))
        axes.fill_between(t, low, high, color="0.85", label="5 to 95%, all seeds")
        axes.plot(t, run.norm[0], color="C0", linewidth=0.6)[0].set_label("devices, first seed")
        if panel.paper_rounds:
            label = f"paper: {panel.paper_rounds} rounds"
            axes.axvline(panel.paper_rounds, color="C3", linestyle=":", label=label)
        if run.converged:
            rounds = run.rounds().mean()
            axes.axvline(rounds, color="C2", linestyle="--", label=f"ours: {rounds:.1f} rounds")
        axes.set(title=panel.title, xlabel="round t", ylabel="‖ω‖")
        axes.legend(fontsize=8)
    return figure


def regret_figure(runs: list[Run], bound: np.ndarray) -> Figure:
    """``bound`` is Theorem 3's, for each round."""
    figure = Figure(figsize=(10.5, 3.8), layout="constrained")
    bounds, per_round, total = figure.subplots(1, 3)
    t = np.arange(1, runs[0].regret.shape[1] + 1)
    orders = {"1/t (Odeyomi)": 1 / t, "1/√t": t**-0.5, "ln t / t": np.log(t) / t}
    for (label, values), style in zip(orders.items(), ("--", "-", ":"), strict=True):
        bounds.loglog(t[1:], values[1:], "k" + style, label=label)
    for run in runs:
        per_round.loglog(t, run.regret_per_round, linewidth=1, label=run.panel.title)
        total.plot(t, run.regret.mean((0, 2)))
    per_round.loglog(t, bound, "k--", label="Theorem 3's bound, α = 1/t")
    bounds.set(title="Orders of the bounds, per round", xlabel="round t")
    per_round.set(title="Measured regret per round", xlabel="round t")
    total.set(title="Measured regret so far, per device", xlabel="round t")
    bounds.legend(fontsize=8, loc="lower left")
    figure.legend(*per_round.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
