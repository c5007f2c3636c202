"""Movement from a trace file."""

import json
import warnings
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import field_validator
from torch import Tensor

from cflenv.common.bounds import (
    Positive,
    Real,
)
from cflenv.common.names import unknown
from cflenv.common.randomness import Random
from cflenv.common.settings import UserPath
from cflenv.network.mobility import Mobility, Motion
from cflenv.network.population import Network
from cflenv.network.windows import Windows

if TYPE_CHECKING:
    from cflenv.traces import Trace

# The sample behind a typical distance: devices over all its episodes, and rounds of each.
_NUM_SAMPLED_DEVICES, _NUM_SAMPLED_ROUNDS = 2048, 32
_MAX_OBSERVERS = 64
_distances_m: WeakKeyDictionary[Trace, dict[tuple[Any, ...], float | None]] = WeakKeyDictionary()


class Replay(Mobility):
    """Devices follow nodes of a SUMO, ns-2, BonnMotion, GPX or CSV file, and come and go with them.

    Each episode draws windows of the trace until one has a node for every device, and then draws
    the nodes. Failing that it takes the fullest window, and the other devices are absent
    throughout. Positions are relative to the trace's center.
    """

    kind: ClassVar[str] = "trace"

    path: UserPath
    """The trace file; in a scenario file, relative to that file."""
    window_s: Positive = 100.0
    """The length of the window; best the length of an episode."""
    start_s: Real | None = None
    """Where the window starts, in the trace's time. Unset: uniformly, wherever it fits."""
    at_end: Literal["loop", "hold", "leave"] = "loop"
    """Past the trace's end, it starts over, or nodes stay as they last were, or all are absent."""
    options: dict[str, Any] = {}  # noqa: RUF012 (pydantic copies defaults)
    """Keyword arguments for ``cflenv.read_trace``."""

    @field_validator("options")
    @classmethod
    def _options_are_known(cls, options: dict[str, Any]) -> dict[str, Any]:
        from cflenv.traces import read_trace

        known = read_trace.__kwdefaults__ or {}
        for name in options:
            if name not in known:
                raise ValueError(unknown("option", name, known))
        return options

    def start(self, network: Network, random: Random) -> Motion:
        windows = self._windows(network)
        drawn = [windows.draw(generator) for generator in random.generators("trace")]
        start_s, nodes = (torch.tensor(np.stack(each)) for each in zip(*drawn, strict=True))
        if (nodes < 0).any():
            warnings.warn(
                f"{self.path.name} has too few nodes at a time for {network.num_devices} devices, "
                "so some are absent throughout; use fewer devices or a longer mobility.window_s",
                stacklevel=1,
            )
        return self._motion(start_s, nodes, network, random)

    def move(self, motion: Motion, network: Network, random: Random) -> Motion:
        start_s, nodes = motion.plan
        return self._motion(start_s, nodes, network, random)

    def neighbor_distance_m(self, network: Network) -> float | None:
        """The median distance from a device to its ``network.num_top_half``-th nearest one.

        It is taken over present devices in a fixed sample of episodes as long as the window. Where
        fewer are present, the furthest counts. None if no two are ever present at once.
        """
        known = _distances_m.setdefault(self._trace, {})
        devices = (network.num_devices, network.num_top_half, network.round_s)
        if (key := (self.window_s, self.start_s, self.at_end, *devices)) not in known:
            known[key] = self._measure_neighbor_distance_m(network)
        return known[key]

    def _measure_neighbor_distance_m(self, network: Network) -> float | None:
        windows, generator = self._windows(network), np.random.default_rng(0)
        last_round = max(np.ceil(self.window_s / network.round_s) - 1, 0)
        rounds = np.unique(np.linspace(0, last_round, _NUM_SAMPLED_ROUNDS).round())
        distances_m = []
        for _ in range(np.clip(_NUM_SAMPLED_DEVICES // network.num_devices, 4, 128)):
            start_s, nodes = windows.draw(generator)
            position_m = self._position_m(start_s + rounds * network.round_s, nodes, network)
            distances_m.append(_distances_to_neighbor_m(position_m, network.num_top_half))
        pooled_m = np.concatenate(distances_m)
        return float(np.median(pooled_m)) if len(pooled_m) else None

    @cached_property
    def _trace(self) -> Trace:
        status = self.path.stat()
        return _read(self.path, status.st_mtime_ns, status.st_size, json.dumps(self.options))

    def _windows(self, network: Network) -> Windows:
        trace = self._trace
        if self.start_s is not None and not trace.start_s <= self.start_s <= trace.end_s:
            raise ValueError(f"mobility.start_s ({self.start_s}) lies outside {trace}")
        return Windows(trace, self.window_s, self.start_s, network.num_devices)

    def _motion(self, start_s: Tensor, nodes: Tensor, network: Network, random: Random) -> Motion:
        """The trace stays on the host: a step looks up one point per device."""
        t_s = start_s.numpy(force=True) + random.round.numpy(force=True) * network.round_s
        position_m = self._position_m(t_s, nodes.numpy(force=True), network)
        present = np.isfinite(position_m[..., 0])
        position_m = np.where(present[..., None], position_m, 0).astype(np.float32)
        position, there = (torch.from_numpy(each) for each in (position_m, present))
        device = random.key.device
        return Motion(position.to(device), there.to(device), (start_s.to(device), nodes.to(device)))

    def _position_m(
        self, t_s: NDArray[np.float64], nodes: NDArray[np.int64], network: Network
    ) -> NDArray[np.float64]:
        """Positions about the center, [times, devices, 2]; NaN where a device is absent."""
        trace = self._trace
        if self.at_end == "hold":
            t_s = t_s.clip(max=trace.end_s)
        elif self.at_end == "loop":
            period_s = trace.end_s - trace.start_s + network.round_s
            wrapped_s = trace.start_s + (t_s - trace.start_s) % period_s
            t_s = wrapped_s.clip(max=trace.end_s)
        position_m = trace.locate(t_s[:, None], nodes.clip(min=0)) - trace.center_m
        return np.where(nodes[..., None] >= 0, position_m, np.nan)


def _distances_to_neighbor_m(position_m: NDArray[np.float64], rank: int) -> NDArray[np.float64]:
    """From present devices to their ``rank``-th nearest, or the furthest of fewer, at all times."""
    point_m = position_m[..., 0] + 1j * position_m[..., 1]
    # Devices are in random order, so the first present ones are a fair sample.
    observers = np.argsort(np.isnan(point_m), axis=1, kind="stable")[:, :_MAX_OBSERVERS]
    apart_m = np.abs(np.take_along_axis(point_m, observers, 1)[..., None] - point_m[:, None])
    # The device itself sorts first, and absent ones last.
    nearest_m = np.sort(apart_m, axis=-1)[..., 1 : rank + 1]
    distance_m = np.fmax.reduce(nearest_m, axis=-1, initial=np.nan)
    return distance_m[~np.isnan(distance_m)]


@lru_cache(maxsize=4)
def _read(path: Path, modified_ns: int, size: int, options: str) -> Trace:
    """The file's time and size are in the key, so that a rewritten file is read again."""
    from cflenv.traces import read_trace

    return read_trace(path, **json.loads(options))
