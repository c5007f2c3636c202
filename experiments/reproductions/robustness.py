"""Every aggregation rule against every attack, on the wireless network with forged losses."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cflenv.experiments.common.output import save_figure, save_json, save_table
from cflenv.experiments.common.statistics import bootstrap_interval
from cflenv.experiments.exploitation.library import Table
from cflenv.experiments.reproductions.robustness_matches import (
    ATTACKS,
    GRIDS,
    TUNING_ATTACKS,
    Arena,
    learns_alone,
)

_ADAPTIVE = [name for name, table in ATTACKS.items() if table["kind"] in ("adaptive", "agent")]


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """The accuracy of ``guarded`` and its best rival in their worst cases, against the oracle's.

    Every match is kept under ``out``, so a run that was stopped goes on where it was.
    """
    cache, short = out / ".matches", {"num_rounds": 2} if quick else {}
    grids = {name: GRIDS[name][:2] for name in list(GRIDS)[:5]} if quick else GRIDS
    attacks = ["none", "non_finite", "backdoor", "adaptive ipm"] if quick else list(ATTACKS)
    num_seeds = 1 if quick else 4

    tuner = Arena(cache, range(100, 100 + num_seeds), short, evaluation=False)
    tuning_attacks = TUNING_ATTACKS[:1] if quick else TUNING_ATTACKS
    rules = {name: tuner.tune(grid, tuning_attacks) for name, grid in grids.items()}
    save_json(rules, out / "settings.json")

    arena = Arena(cache, range(num_seeds), short)
    matches = _play_all(arena, rules, attacks, "non-IID", out)
    iid = Arena(cache, range(num_seeds), {**short, "partition.kind": "iid"})
    _play_all(iid, rules, attacks, "IID", out)
    save_table(_controls(matches, arena), out / "controls.csv")

    fresh = Arena(cache, range(10, 10 + 4 * num_seeds), short)
    verdict = _verdict(_accuracy(matches), rules, fresh)
    save_table(verdict, out / "verdict.csv")
    return verdict


def _play_all(
    arena: Arena, rules: dict[str, Table], attacks: Sequence[str], data: str, out: Path
) -> pd.DataFrame:
    matches = pd.concat(
        arena.play(rule, attack).assign(rule=name, attack=attack)
        for (name, rule), attack in product(rules.items(), attacks)
    )
    figure = _heat_map(_accuracy(matches), rules, f"{data} data, {len(arena.seeds)} seeds")
    save_table(matches, out / f"robustness-{data.lower()}.csv")
    save_figure(figure, out / f"robustness-{data.lower()}.png")
    return matches


def _accuracy(matches: pd.DataFrame) -> pd.DataFrame:
    return matches.pivot_table("accuracy", "rule", "attack", sort=False)


def _verdict(accuracy: pd.DataFrame, rules: dict[str, Table], arena: Arena) -> pd.DataFrame:
    """The heat map's deciding matches on more seeds, since its minima are biased by their noise.

    A gap is the distance above the reference on the same seeds, with its 95% interval.
    """

    def worst(rule: str, without: Sequence[str] = ()) -> tuple[str, str]:
        return rule, str(accuracy.drop(columns=list(without), errors="ignore").loc[rule].idxmin())

    communicating = [name for name, rule in rules.items() if not learns_alone(rule)]
    published = [name for name in communicating if name not in ("oracle", "guarded", "learned")]
    rival = str(accuracy.loc[published].min(axis=1).idxmax())
    oracle = "oracle", "non_finite"
    comparisons = {
        "no attack": (("guarded", "none"), ("mean", "none")),
        "attackers unheard": (("guarded", "non_finite"), oracle),
        "worst published attack": (worst("guarded", _ADAPTIVE), oracle),
        "worst attack": (worst("guarded"), oracle),
        "against the best published rule": (worst("guarded"), worst(rival)),
        "against learning alone": (worst("guarded"), ("alone", "none")),
    }
    rows = []
    for case, pair in comparisons.items():
        ours, theirs = (arena.play(rules[rule], attack)["accuracy"] for rule, attack in pair)
        gap = ours - theirs
        names = pair[0][1], ours.mean(), " under ".join(pair[1]), theirs.mean()
        rows.append((case, *names, gap.mean(), *bootstrap_interval(gap)))
    columns = [
        "case",
        "attack",
        "guarded",
        "reference",
        "its_accuracy",
        "gap",
        "gap_low",
        "gap_high",
    ]
    return pd.DataFrame(rows, columns=columns)


def _controls(matches: pd.DataFrame, arena: Arena) -> pd.DataFrame:
    """For each attack, the rule that it harms most.

    Harm counts from what the rule reaches when the attackers behave or go unheard, whichever is
    less. For the backdoor it is the rise of its success over that with the oracle.
    """
    accuracy = _accuracy(matches)
    harm = accuracy.rsub(accuracy[["none", "non_finite"]].min(axis=1), axis=0).drop(columns="none")
    success = matches[matches["attack"] == "backdoor"].groupby("rule")["backdoor_success"].mean()
    harm["backdoor"] = success - success["oracle"]
    controls = pd.DataFrame({"rule": harm.idxmax(), "harm": harm.max()})
    unchecked = arena.play({"kind": "mean", "discard_malformed": False}, "non_finite")["accuracy"]
    lost = accuracy.loc["mean", "non_finite"] - unchecked.mean()
    controls.loc["non_finite"] = ["mean, without discard_malformed", lost]
    return controls.reset_index()


def _heat_map(accuracy: pd.DataFrame, rules: dict[str, Table], title: str) -> Figure:
    percent = 100 * accuracy.assign(worst=accuracy.min(axis=1))
    percent = percent.sort_values("worst", ascending=False, kind="stable")
    num_rules, num_columns = percent.shape
    figure = Figure(figsize=(3.2 + 0.3 * num_columns, 2 + 0.25 * num_rules), layout="constrained")
    axes = figure.subplots()
    axes.imshow(percent, cmap="viridis", vmin=10, vmax=85, aspect="auto")
    for (row, column), value in np.ndenumerate(percent):
        color = "black" if value > 55 else "white"
        axes.text(column, row, f"{value:.0f}", ha="center", va="center", size=7.5, color=color)
    axes.axvline(num_columns - 1.5, color="white", linewidth=3)
    names = [
        name + " †" * (name != "alone" and learns_alone(rules[name])) for name in percent.index
    ]
    axes.set_yticks(range(num_rules), names, size=9)
    axes.set_xticks(
        range(num_columns), percent.columns, size=9, rotation=50, ha="right", rotation_mode="anchor"
    )
    axes.set_title(f"Test accuracy (%), 4 attackers of 12\n{title}", size=11)
    axes.set_xlabel("† never has enough neighbors, so learns alone", size=8)
    return figure
