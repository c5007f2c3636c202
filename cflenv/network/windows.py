"""The stretch of a trace that an episode plays, and the nodes that its devices follow."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from cflenv.traces import Trace

# How many times of a window are looked at to find who appears in it.
_NUM_LOOKS = 64
_NUM_TRIES = 16

_Window = tuple[float, NDArray[np.intp]]


@dataclass(frozen=True)
class Windows:
    """Draws windows of ``length_s``, or takes the one at ``fixed_start_s``."""

    trace: Trace
    length_s: float
    fixed_start_s: float | None
    num_devices: int

    def draw(self, generator: np.random.Generator) -> tuple[float, NDArray[np.int64]]:
        """A window's start, and each device's node; -1 where there is none."""
        shares = generator.random(_NUM_TRIES)
        if self.fixed_start_s is not None:
            windows = self._try([self.fixed_start_s], self.num_devices)
        else:
            earliest_s, latest_s = self._start_range_s
            wanted = min(self.num_devices, len(self.trace.ids))
            windows = self._try(earliest_s + (latest_s - earliest_s) * shares, wanted)
            if len(windows[-1][1]) < wanted:
                windows += self._try_fullest(shares, max(len(nodes) for _, nodes in windows))
        start_s, nodes = max(windows, key=lambda window: len(window[1]))
        seats = np.pad(nodes, (0, max(self.num_devices - len(nodes), 0)), constant_values=-1)
        return start_s, generator.permutation(seats)[: self.num_devices]

    def _try(self, starts_s: Iterable[float], wanted: int) -> list[_Window]:
        """Windows and their nodes, up to the first that has enough."""
        windows = []
        for start_s in starts_s:
            windows.append((float(start_s), self._nodes_in_window(start_s)))
            if len(windows[-1][1]) >= wanted:
                break
        return windows

    def _try_fullest(self, shares: NDArray[np.float64], num_found: int) -> list[_Window]:
        """Chance alone misses the busy stretches of a trace that is mostly empty."""
        most, from_s, lengths_s = self._fullest
        if most <= num_found:
            return []
        ends_s = lengths_s.cumsum()
        along_s = shares * ends_s[-1]
        stretch = np.searchsorted(ends_s, along_s)
        return self._try(from_s[stretch] + along_s - (ends_s - lengths_s)[stretch], most)

    @cached_property
    def _start_range_s(self) -> tuple[float, float]:
        trace = self.trace
        start_s, end_s = trace.start_s, trace.end_s
        if len(trace.ids) > 2:
            # One node that is alone for longer than all others last, as by a stray time, is cut.
            second_in_s = float(np.partition(trace.first_s, 1)[1])
            second_out_s = float(np.partition(trace.last_s, -2)[-2])
            if 0 < (shared_s := second_out_s - second_in_s) < second_in_s - start_s:
                start_s = second_in_s
            if 0 < shared_s < end_s - second_out_s:
                end_s = second_out_s
        return start_s, max(min(end_s - self.length_s, trace.last_command_s), start_s)

    @cached_property
    def _fullest(self) -> tuple[int, NDArray[np.float64], NDArray[np.float64]]:
        """How many devices can be present in mid-window, and the stretches of such starts."""
        enter_s = np.sort(self.trace.first_s) - self.length_s / 2
        leave_s = np.sort(self.trace.last_s) - self.length_s / 2
        range_s = self._start_range_s
        edges_s = np.unique(np.concatenate([enter_s, leave_s, range_s]).clip(*range_s))
        from_s, lengths_s = edges_s[:-1], np.diff(edges_s)
        counts = enter_s.searchsorted(from_s, "right") - leave_s.searchsorted(from_s, "right")
        most = min(self.num_devices, int(counts.max(initial=0)))
        return most, from_s[counts >= most], lengths_s[counts >= most]

    def _nodes_in_window(self, start_s: float) -> NDArray[np.intp]:
        trace = self.trace
        end_s = min(start_s + self.length_s, trace.end_s)
        nodes = np.flatnonzero((trace.first_s <= end_s) & (trace.last_s >= start_s))
        # A node may be in one of its gaps all through the window.
        looks_s = np.linspace(start_s, end_s, _NUM_LOOKS)[:, None]
        looks_s = looks_s.clip(trace.first_s[nodes], trace.last_s[nodes])
        return nodes[np.isfinite(trace.locate(looks_s, nodes)).any((0, 2))]
