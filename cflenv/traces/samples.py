"""What every reader collects, and how that becomes a trace."""

import re
from array import array

import numpy as np
from numpy.typing import NDArray

from cflenv.traces.errors import TraceError, at_line, quote
from cflenv.traces.options import Coordinates, Options, Repeats
from cflenv.traces.projection import may_be_degrees, project
from cflenv.traces.trace import Floats, Trace

Indices = NDArray[np.intp]
_DIGITS = re.compile(r"0*([0-9]+)")


class Samples:
    """Timed positions in the file's own units, packed so that millions fit in memory.

    Attributes:
        coordinates: What x and y are, where the file says so; degrees put longitude in x.
        calendar: Whether times are POSIX times, so that time zero moves to the first of them.
    """

    def __init__(self, coordinates: Coordinates | None = None, *, calendar: bool = False) -> None:
        self.coordinates = coordinates
        self.calendar = calendar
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

    def build(self, options: Options) -> Trace:
        """Sort, check and project the samples, and release them."""
        rows = np.frombuffer(self._rows).reshape(-1, 6)
        self._rows = array("d")
        ids, nodes = self._number_nodes(rows)
        order = np.lexsort((rows[:, 1], nodes))
        order = order[nodes[order] >= 0]
        nodes, t_s, xy = nodes[order], rows[order, 1], rows[order, 2:4]
        lines, gap = rows[order, 4].astype(np.intp), rows[order, 5].astype(bool)
        del rows, order

        # Elsewhere the order of the file counts, and two positions at one time are a jump.
        if options.format == "csv":
            keep = _without_repeats(ids, nodes, t_s, xy, lines, options.repeats)
            nodes, t_s, xy, lines, gap = nodes[keep], t_s[keep], xy[keep], lines[keep], gap[keep]

        present = ~np.isnan(xy[:, 0])
        joined = np.append((np.diff(nodes) == 0) & ~gap[1:] & present[1:], False)
        if options.max_gap_s is not None:
            # Rounded, since POSIX times in doubles differ by up to 0.2 microseconds from the text.
            joined[:-1] &= np.round(np.diff(t_s), 6) <= options.max_gap_s
        if not present.all():
            nodes, t_s, xy = nodes[present], t_s[present], xy[present]
            lines, joined = lines[present], joined[present]

        xy_m, origin_deg = self._in_meters(xy, lines, options)
        epoch_s = float(t_s.min()) if self.calendar else None
        if epoch_s is not None:
            t_s = np.round(t_s - epoch_s, 6)
        return Trace(ids, nodes, t_s, xy_m, joined, epoch_s=epoch_s, origin_deg=origin_deg)

    def _number_nodes(self, rows: Floats) -> tuple[list[str], Indices]:
        """The sorted ids, and each row's index into them: -1 for a node that is never present."""
        nodes = rows[:, 0].astype(np.intp)
        seen = np.unique(nodes[~np.isnan(rows[:, 2])]).tolist()
        if not seen:
            raise TraceError("holds no positions")
        seen.sort(key=lambda node: _natural_key(self.names[node]))
        index = np.full(len(self.names), -1, dtype=np.intp)
        index[seen] = np.arange(len(seen))
        return [self.names[node] for node in seen], index[nodes]

    def _in_meters(
        self, xy: Floats, lines: Indices, options: Options
    ) -> tuple[Floats, tuple[float, float] | None]:
        coordinates = options.coordinates or self.coordinates
        if coordinates is None and may_be_degrees(xy):
            raise at_line(
                lines[0],
                f"x = {xy[0, 0]:g}, y = {xy[0, 1]:g} and all other positions could be meters or "
                "degrees; pass coordinates='meters' or coordinates='degrees'",
            )
        return project(xy, lines) if coordinates == "degrees" else (xy, None)


def _without_repeats(
    ids: list[str], nodes: Indices, t_s: Floats, xy: Floats, lines: Indices, repeats: Repeats | None
) -> NDArray[np.bool_]:
    """A mask that keeps one row per node and time."""
    repeated = (np.diff(nodes) == 0) & (np.diff(t_s) == 0)
    blank = np.isnan(xy[:, 0])
    # Choosing between a blank and a position could leave a listed node with no sample at all.
    conflict = repeated & (blank[1:] != blank[:-1])
    advice = "remove one"
    if repeats is None and not conflict.any():
        conflict = repeated & ~blank[1:] & (xy[1:] != xy[:-1]).any(axis=1)
        advice = "pass repeats='first' or repeats='last'"
    if conflict.any():
        first = conflict.argmax()
        raise at_line(
            lines[first + 1],
            f"node {quote(ids[nodes[first]])} has another position for the same time on line "
            f"{lines[first]}; {advice}",
        )
    return ~np.insert(repeated, len(repeated) if repeats == "last" else 0, False)


def _natural_key(name: str) -> str:
    # Writing its length before each number orders numbers by value, however long they are. One
    # string, unlike a list of parts, stays small with millions of nodes.
    spelled = _DIGITS.sub(lambda number: f"{len(number[1]):04}{number[1]}", name)
    return f"{spelled}\0{name}"
