"""The seeds that name a job's episodes."""

import operator
from collections.abc import Iterable
from itertools import islice

MAX_SEEDS = 10_000


def distinct_seeds(seeds: Iterable[int]) -> list[int]:
    if not isinstance(seeds, Iterable):
        raise TypeError(f"seeds must list the seeds, such as range({seeds!r})")
    listed = [operator.index(seed) for seed in islice(seeds, MAX_SEEDS + 1)]
    if len(listed) > MAX_SEEDS:
        raise ValueError(f"the limit is {MAX_SEEDS:,} seeds")
    if not listed or len(set(listed)) < len(listed) or min(listed) < 0:
        raise ValueError(f"seeds must be distinct, not negative, and at least one, got {listed}")
    return listed
