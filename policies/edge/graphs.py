"""From observations to graphs whose features are on the edges."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from cflenv.network.graph import Peers
from cflenv.observation import EDGE

DEVICE_KEYS = ("battery", "own_loss", "progress")
TARGET = f"{EDGE}target"
_UNREAD = (
    *("position", "mask", "adjacency", "sketch", "state"),
    *("node_id", "node_position", "node_loss"),
)
# Most features vary by much less than their range.
_INPUT_SCALE = 3.0
_LEAST_SPREAD = 0.01
_NEPERS_PER_GAIN = 6 * math.log(10)

Observed = Mapping[str, Tensor]


@dataclass(frozen=True)
class EdgeGraphs:
    """A batch of graphs, in which each node has k slots."""

    features: Tensor  # [graphs, nodes, k, features]
    peers: Peers  # of the nodes that are in view
    mutual: Tensor  # [graphs, nodes, k], whether or not the other end is in view
    crosstalk: Tensor | None  # [graphs, nodes, k, k], how much a slot is disturbed by each other


@dataclass(frozen=True)
class Inputs:
    """Which observations a policy reads, and where."""

    shared: tuple[str, ...]  # of every link in view
    own: tuple[str, ...]  # of the device's own links alone
    device: tuple[str, ...]
    is_relayed: bool
    has_bands: bool

    @classmethod
    def of(cls, keys: Iterable[str]) -> Self:
        keys = set(readable(keys))
        links = {key for key in keys if not key.startswith(EDGE)}
        links -= {*DEVICE_KEYS, "loss", "neighbor_id", "band"}
        shared = {key for key in links if TARGET not in keys or EDGE + key in keys}
        return cls(
            tuple(sorted(shared)),
            tuple(sorted(links - shared)),
            tuple(key for key in DEVICE_KEYS if key in keys),
            is_relayed=TARGET in keys,
            has_bands={"band", "gain"} <= keys,
        )

    @property
    def num_shared(self) -> int:
        return 2 * len(self.shared)

    @property
    def num_own(self) -> int:
        return 2 * (1 + len(self.own)) + 1 + len(self.device)

    def views(self, seen: Observed) -> EdgeGraphs:
        """A graph for each row, of which the device is node 0."""
        if self.is_relayed:
            return self.graphs({key: seen[EDGE + key] for key in self._links}, seen[TARGET])
        links = {key: seen[key][:, None] for key in self._links}
        return self.graphs(links, torch.full_like(links["mutual"], -1))

    def networks(self, seen: Observed, target: Tensor, num_agents: int) -> EdgeGraphs:
        """A graph for each ``num_agents`` rows, given the row within it that each slot holds."""
        links = {key: seen[key].unflatten(0, (-1, num_agents)) for key in self._links}
        return self.graphs(links, target.unflatten(0, (-1, num_agents)))

    def graphs(self, links: Observed, target: Tensor) -> EdgeGraphs:
        mutual, crosstalk = links["mutual"] > 0, None
        features = _with_contrasts(torch.stack([links[key] for key in self.shared], -1), mutual)
        if self.has_bands:
            band, gain = links["band"], _NEPERS_PER_GAIN * links["gain"]
            is_other = ~torch.eye(band.shape[-1], dtype=torch.bool, device=band.device)
            shares_band = (band[..., None] == band[..., None, :]) & (band[..., None] > 0) & is_other
            crosstalk = (gain[..., None, :] - gain[..., None]).sigmoid() * shares_band
        return EdgeGraphs(features, Peers.of(target.long(), target >= 0), mutual, crosstalk)

    def own_features(self, seen: Observed) -> Tensor:
        """``[rows, k, num_own]``."""
        mutual = seen["mutual"] > 0
        own_loss, loss = seen["loss"][:, :1], seen["loss"][:, 1 : 1 + mutual.shape[-1]]
        links = _with_contrasts(torch.stack([loss, *(seen[key] for key in self.own)], -1), mutual)
        device = torch.cat([own_loss, *(seen[key] for key in self.device)], -1)
        return torch.cat([links, device[:, None].expand(-1, mutual.shape[-1], -1)], -1)

    @property
    def _links(self) -> tuple[str, ...]:
        return (*self.shared, "band") if self.has_bands else self.shared


def readable(keys: Iterable[str]) -> list[str]:
    return [key for key in keys if key not in _UNREAD]


def _with_contrasts(features: Tensor, mutual: Tensor) -> Tensor:
    """Beside each feature, its standard score among the slots that could link."""
    counts = mutual[..., None]
    share = counts / counts.sum(-2, keepdim=True).clamp(min=1)
    offset = (features - (share * features).sum(-2, keepdim=True)) * counts
    spread = (share * offset.square()).sum(-2, keepdim=True).sqrt()
    return torch.cat([_INPUT_SCALE * features, offset / (spread + _LEAST_SPREAD)], -1)
