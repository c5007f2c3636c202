"""Piecewise-linear paths of many nodes, held in flat arrays."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]


class Trace:
    """Where each node of a mobility trace is at any time. ``read_trace`` builds one.

    A node moves at constant velocity from one sample to the next. It is absent before its first
    sample, after its last, and strictly between two samples that are not joined.

    Attributes:
        ids: The nodes' names in natural order, ``"car2"`` before ``"car10"``.
        first_s: When each node first appears, [nodes].
        last_s: When each node is last seen, [nodes]. It may have gaps before then.
        start_s: The earliest of ``first_s``.
        end_s: The latest of ``last_s``.
        bounds_m: ``[[min x, min y], [max x, max y]]`` over the whole trace.
        center_m: The middle of those bounds, were they drawn without far outliers.
        last_command_s: After this, nodes only finish their legs. It is ``end_s`` except in ns-2.
        epoch_s: The POSIX time of time zero if the file has calendar times, or else None.
        origin_deg: The latitude and longitude of (0, 0) if the file has degrees, or else None.
    """

    def __init__(
        self,
        ids: Sequence[str],
        nodes: NDArray[np.intp],
        t_s: Floats,
        xy_m: Floats,
        joined: NDArray[np.bool_],
        *,
        center_m: Floats | None = None,
        last_command_s: float | None = None,
        epoch_s: float | None = None,
        origin_deg: tuple[float, float] | None = None,
    ) -> None:
        """Wrap samples that are sorted by node and then by time, at least one per node.

        Args:
            ids: The name of each node.
            nodes: Each sample's index into ``ids``, [samples].
            t_s: Each sample's time, [samples]. Of two at one time the later holds: a jump.
            xy_m: Each sample's position, [samples, 2].
            joined: Whether the node travels on to the next sample, [samples]; False at its last.
            center_m: See the attribute; by default the middle of the bounds.
            last_command_s: See the attribute.
            epoch_s: See the attribute.
            origin_deg: See the attribute.
        """
        self.ids = tuple(ids)
        self.epoch_s = epoch_s
        self.origin_deg = origin_deg
        self._keys = _search_keys(nodes, t_s)
        self._xy_m = xy_m
        self._joined = joined

        offsets = np.searchsorted(nodes, np.arange(len(self.ids) + 1))
        self.first_s: Floats = self._keys.imag[offsets[:-1]]
        self.last_s: Floats = self._keys.imag[offsets[1:] - 1]
        self.start_s = float(self.first_s.min())
        self.end_s = float(self.last_s.max())
        self.bounds_m: Floats = np.stack([xy_m.min(axis=0), xy_m.max(axis=0)])
        self.center_m: Floats = self.bounds_m.mean(axis=0) if center_m is None else center_m
        self.last_command_s = self.end_s if last_command_s is None else last_command_s
        # One trace serves many networks, so none of them may change it.
        for shared in (self.first_s, self.last_s, self.bounds_m, self.center_m):
            shared.flags.writeable = False

    def __repr__(self) -> str:
        return f"Trace({len(self.ids)} nodes, {self.start_s:g} s to {self.end_s:g} s)"

    def positions(self, t_s: ArrayLike, nodes: ArrayLike | None = None) -> Floats:
        """Positions of the chosen nodes at every given time, in meters, NaN where absent.

        Args:
            t_s: One time, or an array of times in any order.
            nodes: A list of ids (strings) or of indices into ``ids`` (integers); all by default.

        Returns:
            [nodes, 2] for one time, and [times, nodes, 2] for an array of times.
        """
        chosen = np.arange(len(self.ids)) if nodes is None else np.atleast_1d(nodes)
        return self.locate(np.asarray(t_s, dtype=np.float64)[..., None], chosen)

    def locate(self, t_s: ArrayLike, nodes: ArrayLike) -> Floats:
        """Like ``positions``, but times and nodes broadcast against each other, to [..., 2].

        Times [networks, 1] and nodes [networks, devices] give every network its own clock and its
        own nodes in one call. Each result costs one binary search, however many nodes there are.
        """
        times_s = np.asarray(t_s, dtype=np.float64)
        if not np.isfinite(times_s).all():
            raise ValueError("t_s must be finite")
        wanted = _search_keys(self._indices(nodes), times_s)

        before = np.searchsorted(self._keys, wanted, side="right") - 1
        key = self._keys[before]
        moving = self._joined[before]
        elapsed_s = wanted.imag - key.imag
        present = (before >= 0) & (key.real == wanted.real) & (moving | (elapsed_s == 0))

        after = before + moving
        leg_s = np.where(present & moving, self._keys.imag[after] - key.imag, np.inf)
        start_m = self._xy_m[before]
        xy_m = start_m + (elapsed_s / leg_s)[..., None] * (self._xy_m[after] - start_m)
        return np.where(present[..., None], xy_m, np.nan)

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.ids)}

    def _indices(self, nodes: ArrayLike) -> NDArray[np.intp]:
        chosen = np.asarray(nodes)
        if chosen.dtype.kind in "UO":
            try:
                found = [self._index_of[name] for name in chosen.ravel().tolist()]
            except KeyError as error:
                raise ValueError(f"the trace has no node with the id {error}") from None
            return np.array(found, dtype=np.intp).reshape(chosen.shape)
        if chosen.size and (
            chosen.dtype.kind not in "iu" or chosen.min() < 0 or chosen.max() >= len(self.ids)
        ):
            raise ValueError(f"nodes must be ids, or integers from 0 to {len(self.ids) - 1}")
        return chosen.astype(np.intp)


def _search_keys(nodes: NDArray[np.intp], t_s: Floats) -> NDArray[np.complex128]:
    # NumPy orders complex numbers by real and then imaginary part, so one search finds both node
    # and time. Rounding to nanoseconds keeps 3 * 0.1 from falling after a last sample at 0.3.
    return np.asarray(nodes + 1j * np.round(t_s, 9))
