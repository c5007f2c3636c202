"""Measured regret beside Odeyomi's Theorem 3."""

import numpy as np
import pandas as pd

from cflenv.experiments.reproductions.odeyomi_panels import ROBUST, Panel, Run

CURVATURE = 4 / 3
"""The inputs' variance plus the ridge: both the risk's smoothness L and its strong convexity λ."""

REGRET_PANELS = [
    Panel(5, "mean", 0, 1, None),
    Panel(5, "centerpoint", 0, 1, None),
    *(Panel(5, rule, 2, 1, None) for rule in ROBUST),
    # The theorem asks for γ > 0, and for β > 1 if its λ is the ridge. Table 3's 1/t has neither.
    Panel(5, "centerpoint", 2, 2, None, gamma=2),
]


def bound(panel: Panel, num_rounds: int) -> np.ndarray:
    """``ν / (γ + t)`` for each round, with ``ν = β²·L·c / (2·(β·λ·μ − 1))``.

    μ is 1, as gradients are unbiased, and c is 1, the least that Assumption 3 allows. The paper's
    ν is the larger of this and ``(γ + t)`` times the regret itself, which nothing could exceed.
    """
    nu = panel.beta**2 * CURVATURE / (2 * (panel.beta * CURVATURE - 1))
    return nu / (panel.gamma + np.arange(1, num_rounds + 1))


def share_of_bound(run: Run) -> float:
    """The largest ratio of the regret so far to the bound's sum (eq. 26)."""
    regret = run.regret.mean((0, 2))
    return float((regret / bound(run.panel, len(regret)).cumsum()).max())


def decay(values: np.ndarray) -> float:
    """The slope on log-log axes, after the first tenth of the rounds."""
    skip, t = len(values) // 10, np.arange(1, len(values) + 1)
    return float(np.polyfit(np.log(t[skip:]), np.log(values[skip:]), 1)[0])


def regrets(runs: list[Run]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "panel": run.panel.title,
            "slope": decay(run.regret_per_round),
            "last_regret_per_round": run.regret_per_round[-1],
            "share_of_bound": share_of_bound(run),
        }
        for run in runs
    )
