"""Message passing between links. No weight depends on k or on the number of devices."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from cflenv.common.tensors import take
from cflenv.policies.convolutions import DenseGraphConv
from cflenv.policies.edge.graphs import EdgeGraphs

UNLIKELY = -30.0
"""The logit of what cannot be. −∞ would turn entropies and gradients into NaN."""
_SHARPNESS = 2.0


class Exchange(nn.Module):
    """Each end of a link weighs it against its best other links, and tells the other end.

    This is the shape of max-product belief propagation for matchings (Bayati, Shah and Sharma,
    *Max-Product for Maximum Weight Matching: Convergence, Correctness, and LP Duality*), as a
    convolution on the line graph.
    """

    def __init__(self, width: int, has_bands: bool) -> None:
        super().__init__()
        self.bid = nn.Linear(width, 1)
        self.rivals = DenseGraphConv(width, width)
        self.told, self.heard = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.interferers = nn.Linear(width, width, bias=False) if has_bands else None

    def forward(self, links: Tensor, graphs: EdgeGraphs) -> Tensor:
        peers, k = graphs.peers, links.shape[-2]
        bids = torch.where(graphs.mutual, _SHARPNESS * self.bid(links)[..., 0], UNLIKELY)
        # Staying alone takes a link's own place among its rivals.
        is_own = torch.eye(k, device=links.device)
        rivalry = (bids[..., None, :] * (1 - is_own)).softmax(-1) * (1 - is_own)
        told = self.rivals(links.flatten(0, 1), rivalry.flatten(0, 1)).view_as(links).relu()
        heard = take(told.flatten(1, 2), peers.reverse).view_as(links) * peers.mutual[..., None]
        change = self.told(told) + self.heard(heard)
        if self.interferers is not None and graphs.crosstalk is not None:
            plans = self.interferers((pad(bids, (0, 1)).softmax(-1)[..., :-1, None] * told).sum(-2))
            change = change + (graphs.crosstalk * peers.exists[..., None, :]) @ take(
                plans, peers.device
            )
        return links + change


class EdgeNetwork(nn.Module):
    """An embedding of each slot, from the links within ``num_exchanges`` hops of its node."""

    def __init__(self, num_features: int, width: int, num_exchanges: int, has_bands: bool) -> None:
        super().__init__()
        self.embed = nn.Sequential(
            nn.Linear(num_features, width), nn.ReLU(), nn.Linear(width, width)
        )
        self.exchanges = nn.ModuleList(Exchange(width, has_bands) for _ in range(num_exchanges))

    def forward(self, graphs: EdgeGraphs) -> Tensor:
        links = self.embed(graphs.features)
        for exchange in self.exchanges:
            links = exchange(links, graphs)
        return links
