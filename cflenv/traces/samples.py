"""What every reader collects: timed positions, first as they come and then in order."""

import re
from array import array
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from cflenv.traces.errors import TraceError
from cflenv.traces.options import Coordinates
from cflenv.traces.sumo import is_nowhere
from cflenv.traces.trace import Floats

Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
_DIGITS = re.compile(r"0*([0-9]+)")


@dataclass
class Samples:
    """A file's samples, sorted by node and then by time, and what the file says about them."""

    ids: list[str]
    nodes: Indices  # into ids
    t_s: Floats
    xy: Floats  # [samples, 2]; NaN says that the node is absent, and degrees put longitude first
    lines: Indices
    places: Indices  # in the order of the file, where a line may hold many samples
    after_gap: Mask  # whether the node was absent since its previous sample
    coordinates: Coordinates | None = None
    calendar: bool = False  # whether the times are POSIX times
    last_command_s: float | None = None
    left_out: tuple[str, ...] = ()  # what the user should hear was not read

    @property
    def present(self) -> Mask:
        return ~np.isnan(self.xy[:, 0])

    def where(self, keep: Mask) -> Self:
        """The chosen samples. Their nodes keep their numbers."""
        if keep.all():
            return self
        return replace(
            self,
            nodes=self.nodes[keep],
            t_s=self.t_s[keep],
            xy=self.xy[keep],
            lines=self.lines[keep],
            places=self.places[keep],
            after_gap=self.after_gap[keep],
        )

    def legs(self) -> tuple[Floats, Floats]:
        """The duration and the length of each step from a position to its node's next."""
        leg_s, length = np.diff(self.t_s), np.hypot(*np.diff(self.xy, axis=0).T)
        is_leg = (np.diff(self.nodes) == 0) & (leg_s > 0) & ~np.isnan(length)
        return leg_s[is_leg], length[is_leg]

    def typical_speed(self) -> float:
        """The median speed of the nodes while they move, in the file's units; 0 if none does."""
        leg_s, length = self.legs()
        if not (moving := length > 0).any():
            return 0.0
        with np.errstate(over="ignore"):
            return float(lower_median(length[moving] / leg_s[moving]))


def lower_median(values: Floats) -> Floats:
    """The median along the first axis. It is one of the values, so no outlier has a part in it."""
    middle = (len(values) - 1) // 2
    return np.partition(values, middle, axis=0)[middle].copy()


class Collector:
    """Takes samples in the file's order, packed so that millions fit in memory."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._rows = array("d")

    def new_node(self, name: str) -> int:
        """Register a node and return the number by which ``add`` knows it."""
        self.names.append(name)
        return len(self.names) - 1

    def add(self, node: int, t: float, x: float, y: float, line: int, *, gap: bool = False) -> None:
        """Record a position, or with NaN for both x and y, that the node is absent at that time.

        ``gap`` says that the node was absent between its previous sample and this one.
        """
        self._rows.extend((node, t, x, y, line, gap))

    def finish(self, coordinates: Coordinates | None) -> Samples:
        """Sort the samples and release them. Those of one node and time keep their order."""
        rows = np.frombuffer(self._rows).reshape(-1, 6)
        self._rows = array("d")
        rows[is_nowhere(rows[:, 2], rows[:, 3]), 2:4] = np.nan
        if np.isnan(rows[:, 2]).all():
            raise TraceError("holds no positions")
        by_name = sorted(range(len(self.names)), key=lambda node: _natural_key(self.names[node]))
        nodes = np.argsort(by_name)[rows[:, 0].astype(np.intp)]
        order = np.lexsort((rows[:, 1], nodes))
        return Samples(
            ids=[self.names[node] for node in by_name],
            nodes=nodes[order],
            t_s=rows[order, 1],
            xy=rows[order, 2:4],
            lines=rows[order, 4].astype(np.intp),
            places=order,
            after_gap=rows[order, 5].astype(bool),
            coordinates=coordinates,
        )


def _natural_key(name: str) -> str:
    # Writing its length before each number orders numbers by value, however long they are. One
    # string, unlike a list of parts, stays small with millions of nodes.
    spelled = _DIGITS.sub(lambda number: f"{len(number[1]):04}{number[1]}", name)
    return f"{spelled}\0{name}"
