"""Uncertainty over seeds."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.stats import bootstrap

_NUM_RESAMPLES = 10_000


def bootstrap_interval(values: ArrayLike) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of the mean; the same for the same values."""
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return float(sample.mean()), float(sample.mean())
    low, high = bootstrap(
        (sample,),
        np.mean,
        n_resamples=_NUM_RESAMPLES,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return float(low), float(high)


def paired_gaps(episodes: pd.DataFrame, reference: str, metric: str = "return") -> pd.DataFrame:
    """By how much ``reference`` is above each policy on the same seeds, with a 95% interval."""
    by_seed = episodes.pivot(index="seed", columns="policy", values=metric)
    gaps = {
        name: (by_seed[reference] - by_seed[name]).dropna() for name in episodes["policy"].unique()
    }
    rows = [(name, gap.mean(), *bootstrap_interval(gap)) for name, gap in gaps.items()]
    return pd.DataFrame(rows, columns=["policy", "gap", "gap_low", "gap_high"])


def over_training_seeds(episodes: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A row per policy and episode, with the mean of the runs that share the policy's name."""
    return episodes.groupby(["policy", "seed"], sort=False)[[metric]].mean().reset_index()
