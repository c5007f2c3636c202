"""Uncertainty over episodes and over training runs."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

_NUM_RESAMPLES = 10_000
BAND_RESAMPLES = 2000  # for the many intervals along a curve, which are only drawn

Statistic = Callable[..., np.ndarray]
"""From each sample's means per run, ``[..., runs]``, to ``[...]``."""


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


MISSING = Estimate(math.nan, math.nan, math.nan)


def sample(episodes: pd.DataFrame, metric: str) -> pd.DataFrame:
    """A row per run and a column per seed, from one cell's episodes, which are in that order."""
    runs = episodes[["policy", "run"]].drop_duplicates()
    values = episodes[metric].to_numpy(float).reshape(len(runs), -1)
    return pd.DataFrame(values, index=pd.MultiIndex.from_frame(runs))


def mean(runs: np.ndarray) -> np.ndarray:
    return runs.mean(-1)


def lead(first: np.ndarray, other: np.ndarray) -> np.ndarray:
    return mean(first) - mean(other)


def estimate(
    statistic: Statistic, *samples: pd.DataFrame, num_resamples: int = _NUM_RESAMPLES
) -> Estimate:
    """A statistic with its 95% stratified bootstrap interval; the same for the same samples.

    All samples have the same episodes as columns, so one draw of episodes serves all. Samples with
    the same index hold the same runs and form a stratum, whose runs are drawn apart from others'.

    The percentile interval of three runs would cover only 75%, so it is stretched to the ratio
    that Welch's interval has to a normal one with the bootstrap's variance.
    """
    arrays = [each.to_numpy(float) for each in samples]
    if not all(np.isfinite(each).all() for each in arrays):
        return MISSING
    runs = [tuple(each.index) for each in samples]
    strata = [each for each in dict.fromkeys(runs) if len(each) > 1]
    num_episodes = arrays[0].shape[1]

    def resampled(strata: Sequence[tuple[Any, ...]], with_episodes: bool) -> Any:
        def of_draws(*draws: np.ndarray, axis: int) -> np.ndarray:
            means = [
                np.stack([row[draws[0]].mean(-1) for row in each], -1)
                if with_episodes
                else np.tile(each.mean(-1), (len(draws[0]), 1))
                for each in arrays
            ]
            drawn = dict(zip(strata, draws[with_episodes:], strict=True))
            return statistic(
                *(
                    np.take_along_axis(each, drawn[key], -1) if key in drawn else each
                    for each, key in zip(means, runs, strict=True)
                )
            )

        sizes = [num_episodes] * with_episodes + [len(each) for each in strata]
        return _bootstrap([np.arange(size) for size in sizes], of_draws, num_resamples)

    value = float(statistic(*(each.mean(-1) for each in arrays)))
    if num_episodes < 2:
        return Estimate(value, value, value)
    whole = resampled(strata, with_episodes=True)
    parts = [(resampled([each], False).standard_error ** 2, len(each)) for each in strata]
    stretch = _stretch(whole.standard_error**2, parts)
    low, high = (float(end + (stretch - 1) * (end - value)) for end in whole.confidence_interval)
    return Estimate(value, low, high)


def _stretch(variance: float, parts: Sequence[tuple[float, int]]) -> float:
    """``parts`` has each stratum's share of the bootstrap's variance, and its number of runs."""
    unbiased = variance + sum(part / (size - 1) for part, size in parts)
    doubt = sum((part * size / (size - 1)) ** 2 / (size - 1) for part, size in parts)
    if not (variance and doubt):
        return 1.0
    freedom = max(unbiased**2 / doubt, min(size for _, size in parts) - 1)
    return math.sqrt(unbiased / variance) * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975)


def _bootstrap(data: Sequence[np.ndarray], statistic: Callable[..., Any], count: int) -> Any:
    rng = np.random.default_rng(0)
    return stats.bootstrap(data, statistic, n_resamples=count, method="percentile", rng=rng)


def bootstrap_interval(values: ArrayLike) -> tuple[float, float]:
    """The 95% percentile bootstrap interval of the mean; the same for the same values."""
    array = np.asarray(values, float)
    if len(array) < 2:
        return float(array.mean()), float(array.mean())
    low, high = _bootstrap([array], np.mean, _NUM_RESAMPLES).confidence_interval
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
