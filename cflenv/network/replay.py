"""Movement from a trace file."""

import json
import warnings
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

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

if TYPE_CHECKING:
    from cflenv.traces import Trace

# How many times of a window are looked at to find who appears in it.
_NUM_LOOKS = 64
_NUM_WINDOWS = 16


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
        trace = self._trace
        if self.start_s is not None and not trace.start_s <= self.start_s <= trace.end_s:
            raise ValueError(f"mobility.start_s ({self.start_s}) lies outside {trace}")
        drawn = [
            self._draw(network.num_devices, generator) for generator in random.generators("trace")
        ]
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

    @cached_property
    def _trace(self) -> "Trace":
        status = self.path.stat()
        return _read(self.path, status.st_mtime_ns, status.st_size, json.dumps(self.options))

    def _draw(
        self, num_devices: int, generator: np.random.Generator
    ) -> tuple[float, NDArray[np.int64]]:
        """A window's start, and each device's node; -1 where there is none."""
        trace = self._trace
        latest_s = max(trace.end_s - self.window_s, trace.start_s)
        drawn_s = generator.uniform(trace.start_s, latest_s, _NUM_WINDOWS).tolist()
        windows = []
        for start_s in drawn_s if self.start_s is None else [self.start_s]:
            windows.append((start_s, self._nodes_in_window(start_s)))
            if len(windows[-1][1]) >= min(num_devices, len(trace.ids)):
                break
        start_s, nodes = max(windows, key=lambda window: len(window[1]))
        seats = np.pad(nodes, (0, max(num_devices - len(nodes), 0)), constant_values=-1)
        return start_s, generator.permutation(seats)[:num_devices]

    def _nodes_in_window(self, start_s: float) -> NDArray[np.intp]:
        trace = self._trace
        end_s = min(start_s + self.window_s, trace.end_s)
        nodes = np.flatnonzero((trace.first_s <= end_s) & (trace.last_s >= start_s))
        # A node may be in one of its gaps all through the window.
        looks_s = np.linspace(start_s, end_s, _NUM_LOOKS)[:, None]
        looks_s = looks_s.clip(trace.first_s[nodes], trace.last_s[nodes])
        return nodes[np.isfinite(trace.locate(looks_s, nodes)).any((0, 2))]

    def _motion(self, start_s: Tensor, nodes: Tensor, network: Network, random: Random) -> Motion:
        """The trace stays on the host: a step looks up one point per device."""
        trace = self._trace
        t_s = start_s.numpy(force=True) + random.round.numpy(force=True) * network.round_s
        if self.at_end == "hold":
            t_s = t_s.clip(max=trace.end_s)
        elif self.at_end == "loop":
            period_s = trace.end_s - trace.start_s + network.round_s
            wrapped_s = trace.start_s + (t_s - trace.start_s) % period_s
            t_s = wrapped_s.clip(max=trace.end_s)
        node = nodes.numpy(force=True)
        position_m = trace.locate(t_s[:, None], node.clip(min=0)) - trace.bounds_m.mean(0)
        present = np.isfinite(position_m).all(-1) & (node >= 0)
        position_m = np.where(present[..., None], position_m, 0).astype(np.float32)
        position, there = (torch.from_numpy(each) for each in (position_m, present))
        device = random.key.device
        return Motion(position.to(device), there.to(device), (start_s.to(device), nodes.to(device)))


@lru_cache(maxsize=4)
def _read(path: Path, modified_ns: int, size: int, options: str) -> "Trace":
    """The file's time and size are in the key, so that a rewritten file is read again."""
    from cflenv.traces import read_trace

    return read_trace(path, **json.loads(options))
