"""Yang's Fig. 4: GNN-PPO, with Yang's own features and GCN, against clustered CFL."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from cflenv.experiments.common.output import save_figure, save_table
from cflenv.experiments.common.statistics import over_training_seeds, paired_gaps
from cflenv.experiments.evaluation.episodes import evaluate_rounds
from cflenv.experiments.training.ppo import train
from cflenv.policies.baselines.simple import Clustered
from cflenv.scenario import load_scenario

YANGS_METHOD: dict[str, Any] = {"layer": "gcn", "steps": 300_000, "num_networks": 8}
CLAIMED_GAIN = 0.15
OURS = "GCN-PPO"
READINGS: dict[str, dict[str, Any]] = {
    "obey eq. 18, and redraw": {},
    "obey eq. 18, and keep their weights": {"attack.redraw": False},
    "accept every link, and redraw": {"attack.links": "all"},
}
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
    """Each training seed's policy meets all readings of the attacker, whose losses are alike."""
    scenario = load_scenario("paper", {"reward.loss_on": "local", **(_QUICK if quick else _FULL)})
    runs = [out / f"policy-{seed}" for seed in range(1 if quick else 3)]
    method: dict[str, Any] = YANGS_METHOD | ({"steps": 1} if quick else {})
    for seed, run in enumerate(runs):
        train(scenario, run, seed=seed, **method)
    policies = [
        *((OURS, seed, run) for seed, run in enumerate(runs)),
        *(
            (name, None, Clustered(tightening=_TIGHTENING, **rest))
            for name, rest in CLUSTERED.items()
        ),
    ]
    rounds = pd.concat(
        evaluate_rounds(
            policy, scenario.override(changes), range(2 if quick else 10), num_tests=8
        ).rounds.assign(policy=name, training_seed=seed, attacker=reading)
        for reading, changes in READINGS.items()
        for name, seed, policy in policies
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
    last = rounds[rounds["round"] == curves.index[-1]]
    gaps = paired_gaps(over_training_seeds(last, "accuracy"), OURS, "accuracy")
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
    figure = Figure(figsize=(12, 4), layout="constrained")
    panels = figure.subplots(1, len(READINGS), sharey=True)
    for axes, (reading, results) in zip(
        panels, rounds.groupby("attacker", sort=False), strict=True
    ):
        for name, curve in results.pivot_table("accuracy", "round", "policy", sort=False).items():
            ours = name == OURS
            axes.plot(curve, "-" if ours else "--", label=name if ours else f"clustered: {name}")
        by_seed = results.pivot_table("accuracy", "round", "training_seed")
        axes.fill_between(by_seed.index, by_seed.min(axis=1), by_seed.max(axis=1), alpha=0.25)
        axes.set(title=f"Attackers {reading}", xlabel="round", ylim=(0, 1))
    panels[0].set_ylabel("test accuracy")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
