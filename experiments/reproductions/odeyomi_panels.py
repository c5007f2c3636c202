"""The panels of Odeyomi's figures: their settings, how they are played, and how they are drawn."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.figure import Figure

from cflenv.experiments.evaluation.rollout import play
from cflenv.learning.regression import RegressionTask
from cflenv.scenario import Scenario, load_scenario

TOLERANCE = 0.05
"""A network has converged in the round from which all honest models stay this near to ω*."""

NAMES = {
    "mean": "ATC",
    "trimmed_mean": "conventional",
    "weighted_screening": "modified",
    "centerpoint": "centerpoint",
}
ROBUST = list(NAMES)[1:]


@dataclass(frozen=True)
class Panel:
    figure: int
    rule: str
    num_attackers: int
    beta: int  # the step size is beta / t
    paper_rounds: int | None  # None: the paper sees no convergence
    batch_size: int = 16
    start: str = "zero"

    def scenario(self, num_rounds: int) -> Scenario:
        overrides = {
            "num_rounds": num_rounds,
            "network.num_honest": 10 - self.num_attackers,
            "network.num_byzantine": self.num_attackers,
            "learner.beta": self.beta,
            "learner.batch_size": self.batch_size,
            "aggregation.kind": self.rule,
            "aggregation.max_byzantine": self.num_attackers,
        }
        own_share = {} if self.rule == "trimmed_mean" else {"aggregation.self_weight": 0.5}
        model = {} if self.start == "zero" else {"model.kind": "linear", "model.bias": False}
        return load_scenario("odeyomi", overrides | own_share | model)


# Figure 3's times are as the text prints them, although they contradict its ranking.
PANELS = [
    *(Panel(1, "mean", attackers, 1, rounds) for attackers, rounds in enumerate([9, None, None])),
    *(Panel(2, rule, 1, 1, rounds) for rule, rounds in zip(ROBUST, (27, 16, 11), strict=True)),
    *(Panel(3, rule, 2, 1, rounds) for rule, rounds in zip(ROBUST, (16, 28, 12), strict=True)),
    *(Panel(4, rule, 2, 2, rounds) for rule, rounds in zip(ROBUST, (42, 29, 20), strict=True)),
]


@dataclass(frozen=True)
class Run:
    """The honest devices after each round, ``[seeds, rounds, honest]``."""

    panel: Panel
    norm: np.ndarray
    distance: np.ndarray
    regret: np.ndarray

    def rounds(self, tolerance: float = TOLERANCE) -> np.ndarray:
        """Each seed's time to converge; one past the last round if it does not."""
        outside = ~(self.distance.max(-1) <= tolerance)
        return (outside * np.arange(1, outside.shape[1] + 1)).max(-1) + 1

    @property
    def converged(self) -> float:
        return float((self.rounds() <= self.distance.shape[1]).mean())

    @property
    def regret_per_round(self) -> np.ndarray:
        return np.diff(self.regret.mean((0, 2)), prepend=0)


def play_panel(panel: Panel, seeds: range, num_rounds: int) -> Run:
    rounds = []
    for env, _ in play("nearest", panel.scenario(num_rounds), seeds):
        task, world = env.simulation.devices.task, env.world
        assert isinstance(task, RegressionTask)
        models = world.update.start
        distance = (models - task.best_initializer).norm(dim=-1)
        regret = task.regret(world.device_data, env.num_honest, world.random.round)
        rounds.append(torch.stack([models.norm(dim=-1), distance, regret]))
    return Run(panel, *torch.stack(rounds, 2).numpy())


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
        title = f"{NAMES[panel.rule]}, {panel.num_attackers} Byzantine, α = {panel.beta}/t"
        axes.set(title=title, xlabel="round t", ylabel="‖ω‖")
        axes.legend(fontsize=8)
    return figure


def regret_figure(runs: list[Run]) -> Figure:
    figure = Figure(figsize=(10.5, 3.5), layout="constrained")
    bounds, per_round, total = figure.subplots(1, 3)
    t = np.arange(1, runs[0].regret.shape[1] + 1)
    orders = {"1/t (Odeyomi)": 1 / t, "1/√t": t**-0.5, "ln t / t": np.log(t) / t}
    for (label, values), style in zip(orders.items(), ("--", "-", ":"), strict=True):
        bounds.loglog(t[1:], values[1:], "k" + style, label=label)
    for run in runs:
        label = f"{NAMES[run.panel.rule]}, {run.panel.num_attackers} Byzantine"
        per_round.loglog(t, run.regret_per_round, linewidth=1, label=label)
        total.plot(t, run.regret.mean((0, 2)))
    per_round.loglog(t, runs[0].regret_per_round[-1] * t[-1] / t, "k--", label="∝ 1/t")
    bounds.set(title="Orders of the bounds, per round", xlabel="round t")
    per_round.set(title="Measured regret per round", xlabel="round t")
    total.set(title="Measured regret so far, per device", xlabel="round t")
    bounds.legend(fontsize=8, loc="lower left")
    figure.legend(*per_round.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    return figure
