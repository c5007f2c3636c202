"""Fitting the fast score to the real attacks, and measuring how well it follows them."""

import math
from functools import partial

import numpy as np
import pandas as pd
import torch

from cflenv.experiments.leakage import trials
from cflenv.privacy.law import Law, fitted_law

# Each phase of training, and its first round.
PHASES = {"round 0": 0, "rounds 1–2": 1, "rounds 3–9": 3, "rounds 10–49": 10, "rounds 50+": 50}
# How far below the real attacks the score may be, on average, at any batch size in any phase.
MAX_SHORTFALL = 0.05


def calibrate() -> dict[str, Law]:
    """The constants of ``LAWS``, from training episodes."""
    return fit(trials.run(trials.fitted_trials(), evaluation=False))


def fit(links: pd.DataFrame) -> dict[str, Law]:
    """Each learner's law, fitted to the strongest attack's leakage."""

    def errors(rows: pd.DataFrame, law: Law) -> np.ndarray:
        return predict(law, rows) - rows["strongest"].to_numpy()

    return {str(kind): fitted_law(partial(errors, rows)) for kind, rows in links.groupby("learner")}


def predict(law: Law, rows: pd.DataFrame) -> np.ndarray:
    leakage = np.empty(len(rows))
    columns = torch.tensor(rows[["clarity", "num_samples", "round"]].to_numpy(float))
    for num_units in rows["num_units"].unique():
        places = np.flatnonzero(rows["num_units"] == num_units)
        clarity, num_samples, round = columns[places].T
        leakage[places] = law(clarity, num_samples, round, num_units)
    return leakage


def agreement(links: pd.DataFrame) -> pd.Series:
    """How well the fast score follows the strongest real attack on these links.

    ``bias`` is negative where the score is too low. Its standard error is taken over episodes,
    whose links are not independent.
    """
    error = links["estimate"] - links["strongest"]
    by_episode = (error - error.mean()).groupby(links["seed"]).sum()
    return pd.Series(
        {
            "links": len(links),
            "real": links["strongest"].mean(),
            "estimate": links["estimate"].mean(),
            "bias": error.mean(),
            "bias_error": by_episode.std() * math.sqrt(len(by_episode)) / len(links),
            "spearman": links[["estimate", "strongest"]].corr("spearman").iloc[0, 1],
            "mean_absolute_error": error.abs().mean(),
        }
    )


def cells(links: pd.DataFrame) -> pd.DataFrame:
    """The :func:`agreement` for each learner, batch size and phase of training."""
    phase = pd.cut(links["round"], [*PHASES.values(), math.inf], right=False, labels=[*PHASES])
    groups = links.assign(phase=phase).groupby(["learner", "batch_size", "phase"], observed=True)
    return groups[links.columns].apply(agreement).astype({"links": int}).reset_index()
