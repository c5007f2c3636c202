"""Odeyomi's Figures 1 to 5, with a verdict on each claim that the paper draws from them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd

from cflenv.experiments.common.output import save_figure, save_table
from cflenv.experiments.common.statistics import bootstrap_interval
from cflenv.experiments.reproductions.odeyomi_figures import convergence_figure, regret_figure
from cflenv.experiments.reproductions.odeyomi_panels import PANELS, Run, faster, play_panel
from cflenv.experiments.reproductions.odeyomi_readings import SETUPS, rankings
from cflenv.experiments.reproductions.odeyomi_regret import (
    REGRET_PANELS,
    bound,
    decay,
    regrets,
    share_of_bound,
)

NEGLIGIBLE = 0.25
"""The relative change in rounds that still counts as none."""
SLOPE_MARGIN = 0.2
"""By how much a fitted slope may miss its claim."""

Claim = tuple[str, str, str, bool]
"""What is claimed, the paper's figures, ours, and whether the claim holds."""


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """Writes the figures, convergence.csv, rankings.csv and regret.csv; returns the verdicts."""
    seeds, num_rounds = (range(3), 10) if quick else (range(100), 100)
    play = cache(partial(play_panel, seeds=seeds, num_rounds=num_rounds))
    # The paper gives no start, and the ranking depends on it.
    starts = ("zero", "positive")
    runs = {start: [play(replace(panel, start=start)) for panel in PANELS] for start in starts}
    for number, panels in _by_figure(runs["zero"]).items():
        save_figure(convergence_figure(panels), out / f"figure_{number}.png")
    summaries = [_summary(run) for start in starts for run in runs[start]]
    save_table(pd.DataFrame(summaries), out / "convergence.csv")
    save_table(rankings(play, SETUPS[:2] if quick else SETUPS), out / "rankings.csv")

    # A rate of decay shows only over more rounds than the paper plays.
    num_rounds = 2 * num_rounds if quick else 10 * num_rounds
    lasting = [play_panel(panel, seeds[:30], num_rounds) for panel in REGRET_PANELS]
    save_figure(regret_figure(lasting, bound(lasting[0].panel, num_rounds)), out / "figure_5.png")
    save_table(regrets(lasting), out / "regret.csv")

    rows = [(start, *claim) for start in starts for claim in _claims(_by_figure(runs[start]))]
    rows += [("zero", *claim) for claim in _regret_claims(lasting)]
    verdicts = pd.DataFrame(rows, columns=["start", "claim", "paper", "measured", "verdict"])
    verdicts["verdict"] = np.where(verdicts["verdict"], "reproduced", "not reproduced")
    save_table(verdicts, out / "verdicts.csv")
    return verdicts


def _by_figure(runs: list[Run]) -> dict[int, list[Run]]:
    return {number: [run for run in runs if run.panel.figure == number] for number in range(1, 5)}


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
        conventional, modified, centerpoint = (run.rounds() for run in runs)
        times = _times(runs)
        yield (
            f"Figure {number}: modified beats conventional",
            *times,
            faster(modified, conventional),
        )
        fastest = faster(centerpoint, conventional) and faster(centerpoint, modified)
        yield f"Figure {number}: the centerpoint is fastest", *times, fastest

    second, doubled = (
        list(zip(figures[a], figures[b], strict=True)) for a, b in pairwise((2, 3, 4))
    )
    changes = [two.rounds().mean() / one.rounds().mean() - 1 for one, two in second]
    negligible = max(map(abs, changes)) <= NEGLIGIBLE
    measured = ", ".join(f"{change:.0%}" for change in changes) + " more rounds"
    yield "A second attacker hardly matters", "negligible", measured, negligible
    slower = all(faster(single.rounds(), double.rounds()) for single, double in doubled)
    yield "A step of 2/t is slower than 1/t", *_times(figures[3], figures[4]), slower


def _regret_claims(runs: list[Run]) -> Iterator[Claim]:
    """Theorem 3 speaks of the centerpoint alone."""
    for run in runs:
        if run.panel.rule == "centerpoint":
            slope, title = decay(run.regret_per_round), run.panel.title
            holds = slope <= -1 + SLOPE_MARGIN
            yield f"Regret per round is O(1/t): {title}", "slope -1", f"slope {slope:.2f}", holds
            share = share_of_bound(run)
            measured = f"at most {share:.1%} of it"
            yield f"Regret is within Theorem 3's bound: {title}", "always", measured, share <= 1


def _times(*groups: list[Run]) -> tuple[str, str]:
    paper = [", ".join(str(run.panel.paper_rounds) for run in runs) for runs in groups]
    ours = [", ".join(f"{run.rounds().mean():.1f}" for run in runs) for runs in groups]
    return " to ".join(paper), " to ".join(ours)


def _shares(runs: list[Run]) -> str:
    return ", ".join(f"{run.converged:.0%}" for run in runs) + " of seeds converge"
