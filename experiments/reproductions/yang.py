"""Yang's Fig. 4: GNN-PPO, with Yang's own features and GCN, against clustered CFL."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cflenv.experiments.common.output import save_figure, save_table
from cflenv.experiments.common.statistics import paired_gaps
from cflenv.experiments.evaluation.episodes import evaluate_rounds
from cflenv.experiments.training.ppo import train
from cflenv.policies.baselines.simple import Clustered
from cflenv.scenario import load_scenario

CLAIMED_GAIN = 0.15
OURS = "GCN-PPO"
READINGS = {"redrawn each round": True, "kept for the episode": False}
CLUSTERED: dict[str, dict[str, Any]] = {
    "heads and members screen": {},
    "heads screen, never Byzantine": {"byzantine_heads": False, "members_screen": False},
    "heads screen, may be Byzantine": {"members_screen": False},
    "nobody screens": {"screen": "mean"},
}
_TIGHTENING = 2.0  # tuned on `paper`
_FULL = {"data.source": "mnist", "partition.samples_per_device": 4990}
_QUICK = {"num_rounds": 2, "data.downsample": 4, "model.hidden": [4]}


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """One policy meets both readings of the attacker, whose reported losses are alike."""
    scenario = load_scenario("paper", {"reward.loss_on": "local", **(_QUICK if quick else _FULL)})
    train(scenario, out / "policy", steps=1 if quick else 300_000, num_networks=8, layer="gcn")
    policies = {
        OURS: out / "policy",
        **{name: Clustered(tightening=_TIGHTENING, **rest) for name, rest in CLUSTERED.items()},
    }
    rounds = pd.concat(
        evaluate_rounds(
            policy,
            scenario.override({"attack.redraw": redraw}),
            range(2 if quick else 6),
            num_tests=8,
        ).rounds.assign(policy=name, attacker=reading)
        for reading, redraw in READINGS.items()
        for name, policy in policies.items()
    )
    table = pd.concat(
        _gains(each).assign(attacker=name) for name, each in rounds.groupby("attacker", sort=False)
    )
    save_table(rounds, out / "rounds.csv")
    save_table(table, out / "gains.csv")
    save_figure(_figure(rounds), out / "figure_4.png")
    return table


def _gains(rounds: pd.DataFrame) -> pd.DataFrame:
    """The policy's lead in accuracy over each variant: at the end, and at its largest."""
    curves = rounds.pivot_table("accuracy", "round", "policy")
    gaps = paired_gaps(rounds[rounds["round"] == curves.index[-1]], OURS, "accuracy")
    table = gaps.rename(columns={"gap": "gain", "gap_low": "low", "gap_high": "high"})
    table = table.assign(
        accuracy=table["policy"].map(curves.iloc[-1]),
        largest_gain=table["policy"].map(curves.rsub(curves[OURS], axis=0).max()),
    )
    return table.assign(verdict=[_verdict(row) for _, row in table.iterrows()])


def _verdict(row: pd.Series) -> str:
    if row["policy"] == OURS:
        return ""
    if row["low"] <= 0:
        return "clustered is ahead" if row["high"] < 0 else "no difference shown"
    return "claim reached" if row["largest_gain"] >= CLAIMED_GAIN else "ahead, by less"


def _figure(rounds: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(9, 4), layout="constrained")
    panels = figure.subplots(1, len(READINGS), sharey=True)
    for axes, (reading, results) in zip(
        panels, rounds.groupby("attacker", sort=False), strict=True
    ):
        for name, curve in results.pivot_table("accuracy", "round", "policy", sort=False).items():
            ours = name == OURS
            axes.plot(curve, "-" if ours else "--", label=name if ours else f"clustered: {name}")
        axes.set(title=f"Attackers' weights {reading}", xlabel="round", ylim=(0, 1))
    panels[0].set_ylabel("test accuracy")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure
