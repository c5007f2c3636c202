"""Timing several sides fairly."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

Side = Callable[[float], float]
"""Works for about the given seconds, and returns the seconds that one call took."""


@dataclass(frozen=True)
class Row:
    group: str
    work: str
    ms: float | None
    against: str = ""
    against_ms: float | None = None
    ratio: float | None = None
    target: str = ""
    note: str = ""


def seconds_per_call(call: Callable[[], object], seconds: float) -> float:
    count, start = 0, time.perf_counter()
    while not count or time.perf_counter() - start < seconds:
        call()
        count += 1
    return (time.perf_counter() - start) / count


def side(call: Callable[[], object]) -> Side:
    call()  # The first call loads kernels and fills caches.
    return partial(seconds_per_call, call)


@dataclass(frozen=True)
class Stopwatch:
    seconds: float = 0.6  # per side
    turns: int = 3

    def race(self, *sides: Side) -> list[float]:
        """Each side's median milliseconds per call. Turns alternate, so a slow spell hits all."""
        laps = [[each(self.seconds / self.turns) for each in sides] for _ in range(self.turns)]
        return [1000 * statistics.median(times) for times in zip(*laps, strict=True)]


def python(*arguments: str) -> str:
    """What a new interpreter prints."""
    return subprocess.check_output([sys.executable, *arguments], text=True)
