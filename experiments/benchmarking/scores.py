"""Returns on a scale that scenarios share, and their interquartile mean across scenarios."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import trim_mean

from cflenv.experiments.common.statistics import MISSING, estimate, lead, mean, sample
from cflenv.experiments.evaluation.marks import OF_POLICIES, REFERENCES
from cflenv.experiments.evaluation.summary import KEYS, ranked

FLOOR = "no_links"


class Scale(NamedTuple):
    """Of one scenario and variant."""

    anchors: list[pd.DataFrame]  # the returns that count as 0 and as 100; none if there is no scale
    reference: str | None = None
    reason: str | None = None  # why there is none


def score(runs: np.ndarray, floor: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The mean score, which is that of the mean return."""
    return mean(_per_run(runs, floor, reference))


def interquartile_mean(*returns: np.ndarray) -> np.ndarray:
    """Of the scores of all runs on all scenarios. It takes the arguments of ``score`` for each."""
    scores = [_per_run(*returns[start : start + 3]) for start in range(0, len(returns), 3)]
    # Scenarios weigh the same, whatever their numbers of runs.
    width = np.lcm.reduce([each.shape[-1] for each in scores])
    even = [each.repeat(width // each.shape[-1], -1) for each in scores]
    return trim_mean(np.concatenate(even, -1), 0.25, axis=-1)


def _per_run(runs: np.ndarray, floor: np.ndarray, reference: np.ndarray) -> np.ndarray:
    return 100 * ((runs - floor) / (reference - floor))


def with_scores(
    summary: pd.DataFrame, episodes: pd.DataFrame, labels: Mapping[str, str]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The summary with each cell's score, and a row per variant and policy across scenarios.

    ``labels`` has the label of each baseline that was given by its name.
    """
    returns = {key: sample(played, "return") for key, played in episodes.groupby(KEYS)}
    scales = {
        place: _scale({kind: returns.get((*place, label)) for kind, label in labels.items()})
        for place, _ in summary.groupby(["scenario", "variant"], sort=False)
    }

    def of_cell(*key: str) -> dict[str, Any]:
        anchors, reference, reason = scales[key[:2]]
        found = estimate(score, returns[key], *anchors) if anchors and key in returns else MISSING
        return found.columns("score") | {"score_reference": reference, "score_left_out": reason}

    def across_scenarios(cells: pd.DataFrame) -> dict[str, Any]:
        keys = [key for key in _keys(cells) if scales[key[:2]].anchors]
        found = MISSING
        if len(keys) > 1 and all(key in returns for key in keys):
            samples = [each for key in keys for each in (returns[key], *scales[key[:2]].anchors)]
            found = estimate(interquartile_mean, *samples)
        names = cells.loc[:, "variant":"policy"].iloc[0]
        marks = cells[list(OF_POLICIES)].any()
        return {**names, "num_scenarios": len(keys), **found.columns("iqm"), **marks}

    scores = pd.DataFrame(of_cell(*key) for key in _keys(summary))
    overall = pd.DataFrame(
        across_scenarios(cells) for _, cells in summary.groupby(["variant", "policy"], sort=False)
    )
    return summary.join(scores), ranked(overall, "iqm", within=["variant"])


def _keys(cells: pd.DataFrame) -> list[tuple[str, ...]]:
    return list(cells[KEYS].itertuples(index=False, name=None))


def _scale(returns: Mapping[str, pd.DataFrame | None]) -> Scale:
    """``returns`` has those of each baseline by its name, or None where it failed."""
    if not returns.keys() & {FLOOR, *REFERENCES}:
        return Scale([])
    played = {kind: each for kind, each in returns.items() if each is not None}
    reference = next((kind for kind in REFERENCES if kind in played), None)
    if reference is None:
        return Scale([], reason=f"neither {' nor '.join(REFERENCES)} played")
    if FLOOR not in played:
        return Scale([], reason=f"{FLOOR} did not play")
    if played[FLOOR].shape[1] < 2:
        return Scale([], reason=f"one episode cannot tell {reference} from {FLOOR}")
    gap = estimate(lead, played[reference], played[FLOOR])
    # The score divides by this gap, so it is not enough that its interval leaves out 0.
    if not gap.low > gap.value / 2 > 0:
        interval = f"{gap.value:+.3g} [{gap.low:+.3g}, {gap.high:+.3g}]"
        return Scale([], reason=f"{reference} is not clearly above {FLOOR}, at {interval}")
    return Scale([played[FLOOR], played[reference]], reference)
