"""A graph network over observations. No weight depends on k or on the number of devices."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from cflenv.policies.convolutions import DenseGCNConv, DenseSAGEConv

Layer = Literal["rank", "attention", "gcn", "plain_gcn", "mlp"]

_NUM_HEADS = 4
_SHARPNESS = 4.0


@dataclass(frozen=True)
class Graphs:
    """A batch of two-hop graphs."""

    nodes: Tensor  # [rows, nodes, features]
    edges: Tensor  # [rows, nodes, nodes], undirected; padding has none
    mask: Tensor  # [rows, nodes]
    mutual: Tensor  # [rows, k]

    @property
    def first_hop(self) -> slice:
        return slice(1, 1 + self.mutual.shape[-1])


@dataclass(frozen=True)
class Features:
    """Which observations become node features, beside position and loss."""

    link_keys: list[str]  # [k] each; they describe the first-hop nodes
    device_keys: list[str]  # [1] each; every node gets them

    @property
    def size(self) -> int:
        return 5 + len(self.link_keys) + len(self.device_keys)

    def __call__(self, observations: dict[str, Tensor]) -> Graphs:
        k = observations["mutual"].shape[-1]
        # Real nodes come first, so the padding that all rows share need not be computed on.
        in_use = observations["mask"].amax(0) * torch.arange(observations["mask"].shape[-1]).to(
            observations["mask"]
        )
        num_nodes = 1 + max(k, int(in_use.max()))
        mask = observations["mask"][:, :num_nodes].float()
        position = observations["position"][:, :num_nodes]
        links = torch.stack([observations[key] for key in self.link_keys], -1)
        columns = [
            position,
            position.norm(dim=-1, keepdim=True),
            observations["loss"][:, :num_nodes, None],
            pad(mask[:, :1, None], (0, 0, 0, num_nodes - 1)),
            pad(links, (0, 0, 1, num_nodes - 1 - k)),
            *(observations[key][:, None].expand(-1, num_nodes, -1) for key in self.device_keys),
        ]
        nearest = pad(observations["adjacency"][..., :num_nodes], (0, 0, 0, num_nodes - 1 - k))
        edges = torch.maximum(nearest, nearest.mT) * mask[:, :, None] * mask[:, None, :]
        # Observations vary by far less than 1; PPO learns faster from larger inputs.
        nodes = 3 * torch.cat(columns, -1).float() * mask[..., None]
        return Graphs(nodes, edges.float(), mask, observations["mutual"].float())


class Gcn(nn.Module):
    """Yang's network: an input layer, then a hidden one of two GCN layers, each with a residual."""

    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        self.input = nn.Linear(num_features, width)
        self.convolutions = nn.ModuleList(DenseGCNConv(width, width) for _ in range(2))

    def forward(self, graphs: Graphs) -> Tensor:
        hidden = self.input(graphs.nodes).relu()
        for convolution in self.convolutions:
            hidden = hidden + convolution(hidden, graphs.edges).relu()
        return hidden[:, : graphs.first_hop.stop]


class PlainGcn(nn.Module):
    """The two GCN layers alone. For ablations.

    Each blends a node with its neighbors, itself no more than they, until little of it is left.
    """

    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        self.first, self.second = DenseGCNConv(num_features, width), DenseGCNConv(width, width)

    def forward(self, graphs: Graphs) -> Tensor:
        hidden = self.first(graphs.nodes, graphs.edges).relu()
        return self.second(hidden, graphs.edges)[:, : graphs.first_hop.stop].relu()


class Rank(nn.Module):
    """Two GraphSAGE layers, and between them an attention that ranks a device's possible links.

    GraphSAGE keeps a node's own features apart from its neighbors'. Averages cannot tell a third
    best link from a fourth, which a power budget turns on.
    """

    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        self.first, self.second = DenseSAGEConv(num_features, width), DenseSAGEConv(width, width)
        self.judge = nn.Linear(width, 2 * _NUM_HEADS)
        self.standing = nn.Linear(_NUM_HEADS, width, bias=False)

    def forward(self, graphs: Graphs) -> Tensor:
        hidden = self.first(graphs.nodes, graphs.edges)[:, : graphs.first_hop.stop].relu()
        rivals = pad(graphs.mutual, (1, 0))
        edges = rivals[:, None].expand(-1, rivals.shape[-1], -1)
        standing = self.standing(_places(self.judge(hidden), rivals))
        return (self.second(hidden, edges) + standing).relu()


class Attention(nn.Module):
    """A GraphSAGE layer, then two rounds in which each link is weighed against its rivals."""

    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        self.first = DenseSAGEConv(2 * num_features, width)
        self.contests = nn.ModuleList(_Contest(width) for _ in range(2))

    def forward(self, graphs: Graphs) -> Tensor:
        # Among honest neighbors, distances and losses differ only in their small digits.
        magnified = (16 * graphs.nodes.abs() + 1).log().copysign(graphs.nodes) / 2
        nodes = torch.cat([graphs.nodes, magnified], -1)
        hidden = self.first(nodes, graphs.edges)[:, : graphs.first_hop.stop].relu()
        rivals = pad(graphs.mutual, (1, 0))
        for contest in self.contests:
            hidden = hidden + contest(hidden, rivals)
        return hidden


class _Contest(nn.Module):
    """Shows each link its place among its rivals, their sum and maximum, and the device."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.judge = nn.Linear(width, 2 * _NUM_HEADS)
        self.standing = nn.Linear(_NUM_HEADS, width, bias=False)
        self.context = nn.Linear(3 * width, width, bias=False)
        self.own, self.out = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, hidden: Tensor, rivals: Tensor) -> Tensor:
        field = hidden * rivals[..., None]
        context = self.context(torch.cat([hidden[:, 0], field.sum(1) / 4, field.amax(1)], -1))
        standing = self.standing(_places(self.judge(hidden), rivals))
        return self.out((self.own(hidden) + context[:, None] + standing).relu())


def _places(judgments: Tensor, rivals: Tensor) -> Tensor:
    """For each link and attention head, the summed weights of the rivals that it rates higher."""
    merit, weight = judgments.mT.chunk(2, 1)  # [rows, heads, 1 + k] each
    beaten = (_SHARPNESS * (merit[:, :, None] - merit[..., None])).sigmoid()
    return 2 * (beaten * (weight.sigmoid() * rivals[:, None])[:, :, None]).sum(-1).mT


class Mlp(nn.Module):
    """No graph: each node is embedded from its own features. For ablations."""

    def __init__(self, num_features: int, width: int) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(num_features, width), nn.Linear(width, width)

    def forward(self, graphs: Graphs) -> Tensor:
        return self.second(self.first(graphs.nodes[:, : graphs.first_hop.stop]).relu()).relu()


BODIES = {"attention": Attention, "gcn": Gcn, "mlp": Mlp, "plain_gcn": PlainGcn, "rank": Rank}
"""Each maps graphs to embeddings of the device and its first hop, ``[rows, 1 + k, width]``."""
