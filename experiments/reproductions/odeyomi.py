"""Odeyomi's Figures 1 to 5, with a verdict on each claim that the paper draws from them."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from cflenv.experiments.common.output import save_figure, save_table
from cflenv.experiments.common.statistics import bootstrap_interval
from cflenv.experiments.reproductions.odeyomi_panels import (
    PANELS,
    ROBUST,
    TOLERANCE,
    Run,
    convergence_figure,
    play_panel,
    regret_figure,
)

NEGLIGIBLE = 0.25
"""The relative change in rounds that still counts as none."""
SLOPE_MARGIN = 0.2
"""By how much a fitted slope may miss its claim."""

Claim = tuple[str, str, str, bool]
"""What is claimed, the paper's figures, ours, and whether the claim holds."""


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """Writes the figures, convergence.csv and sensitivity.csv, and returns the verdicts."""
    seeds, num_rounds = (range(3), 10) if quick else (range(100), 100)
    runs = [play_panel(panel, seeds, num_rounds) for panel in PANELS]
    by_figure = {n: [run for run in runs if run.panel.figure == n] for n in range(1, 5)}
    for number, panels in by_figure.items():
        save_figure(convergence_figure(panels), out / f"figure_{number}.png")
    # A rate of decay shows only over more rounds than the paper plays.
    lasting = [
        play_panel(run.panel, seeds[:30], 10 * num_rounds) for run in [runs[0], *by_figure[3]]
    ]
    save_figure(regret_figure(lasting), out / "figure_5.png")
    save_table(pd.DataFrame(map(_summary, runs)), out / "convergence.csv")

    # The paper gives no batch size, start or test of convergence, so all three are varied.
    variants = [] if quick else [(4, "zero"), (64, "zero"), (16, "random")]
    varied = runs[3:] + [
        play_panel(replace(panel, batch_size=size, start=start), seeds, num_rounds)
        for size, start in variants
        for panel in PANELS[3:]
    ]
    save_table(_sensitivity(varied), out / "sensitivity.csv")

    verdicts = pd.DataFrame(
        [*_claims(by_figure), *_regret_claims(lasting)],
        columns=["claim", "paper", "measured", "verdict"],
    )
    verdicts["verdict"] = np.where(verdicts["verdict"], "reproduced", "not reproduced")
    save_table(verdicts, out / "verdicts.csv")
    return verdicts


def _summary(run: Run) -> dict[str, object]:
    low, high = bootstrap_interval(run.rounds())
    return {
        **vars(run.panel),
        "rounds": run.rounds().mean(),
        "rounds_low": low,
        "rounds_high": high,
        "converged": run.converged,
        "final_distance": run.distance[:, -1].mean(),
        "regret": run.regret[:, -1].mean(),
    }


def _sensitivity(runs: list[Run]) -> pd.DataFrame:
    rows = [
        {**vars(run.panel), "tolerance": tolerance, "rounds": run.rounds(tolerance).mean()}
        for run in runs
        for tolerance in (TOLERANCE, 2 * TOLERANCE, 4 * TOLERANCE)
    ]
    table = pd.DataFrame(rows).pivot(
        index=["figure", "start", "batch_size", "tolerance"], columns="rule", values="rounds"
    )
    return table[ROBUST].reset_index()


def _claims(figures: dict[int, list[Run]]) -> Iterator[Claim]:
    """Lists of three are in the order conventional, modified, centerpoint."""
    clean, *attacked = figures[1]
    yield "ATC converges without attackers", *_times([clean]), clean.converged >= 0.95
    never = all(run.converged == 0 for run in attacked)
    yield "ATC fails with one or two attackers", "never", _shares(attacked), never

    for number in (2, 3, 4):
        runs = figures[number]
        converge = all(run.converged >= 0.95 for run in runs)
        yield f"Figure {number}: all three rules converge", "always", _shares(runs), converge
        conventional, modified, centerpoint = runs
        times = _times(runs)
        yield (
            f"Figure {number}: modified beats conventional",
            *times,
            _faster(modified, conventional),
        )
        fastest = _faster(centerpoint, conventional) and _faster(centerpoint, modified)
        yield f"Figure {number}: the centerpoint is fastest", *times, fastest

    second, doubled = (
        list(zip(figures[a], figures[b], strict=True)) for a, b in pairwise((2, 3, 4))
    )
    changes = [two.rounds().mean() / one.rounds().mean() - 1 for one, two in second]
    negligible = max(map(abs, changes)) <= NEGLIGIBLE
    measured = ", ".join(f"{change:.0%}" for change in changes) + " more rounds"
    yield "A second attacker hardly matters", "negligible", measured, negligible
    slower = all(_faster(single, double) for single, double in doubled)
    yield "A step of 2/t is slower than 1/t", *_times(figures[3], figures[4]), slower


def _regret_claims(runs: list[Run]) -> Iterator[Claim]:
    for setting, group in {"without attackers": runs[:1], "with two attackers": runs[1:]}.items():
        slopes = [_decay(run.regret_per_round) for run in group]
        measured = "slope " + ", ".join(f"{slope:.2f}" for slope in slopes)
        holds = max(slopes) <= -1 + SLOPE_MARGIN
        yield f"Regret per round is O(1/t) {setting}", "slope -1", measured, holds


def _faster(run: Run, other: Run) -> bool:
    """Whether the 95% interval of the gap, on the same seeds, is below 0."""
    return bootstrap_interval(run.rounds() - other.rounds())[1] < 0


def _times(*groups: list[Run]) -> tuple[str, str]:
    paper = [", ".join(str(run.panel.paper_rounds) for run in runs) for runs in groups]
    ours = [", ".join(f"{run.rounds().mean():.1f}" for run in runs) for runs in groups]
    return " to ".join(paper), " to ".join(ours)


def _shares(runs: list[Run]) -> str:
    return ", ".join(f"{run.converged:.0%}" for run in runs) + " of seeds converge"


def _decay(values: np.ndarray) -> float:
    """The slope on log-log axes, after the first tenth of the rounds."""
    skip, t = len(values) // 10, np.arange(1, len(values) + 1)
    return float(np.polyfit(np.log(t[skip:]), np.log(values[skip:]), 1)[0])
