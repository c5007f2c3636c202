"""Greedy matching, on a network or on one device's view of it."""

import torch
from torch import Tensor

from cflenv.network.graph import Peers


def greedy_matching(peers: Peers, worth: Tensor) -> Tensor:
    """The slots that are matched when links are taken in falling order of their ``worth``.

    A link's worth is the sum of what its two ends give, and −∞ rules it out. Links that are the
    best at both ends are taken together (Preis, *Linear Time 1/2-Approximation Algorithm for
    Maximum Weighted Matching in General Graphs*).
    """
    worth = torch.where(peers.mutual, worth + peers.opposite(worth), -torch.inf)
    matched = torch.zeros_like(peers.mutual)
    while True:
        is_free = peers.both(~matched.any(-1, keepdim=True).expand_as(matched))
        offers = torch.where(is_free, worth, -torch.inf)
        taken = peers.both(best_slot(offers, peers.device))
        if not taken.any():
            return matched
        matched |= taken


def best_slot(worth: Tensor, name: Tensor) -> Tensor:
    """None where all are −∞. Ties go to the lowest ``name``, so that no cycle waits on itself."""
    is_best = (worth == worth.amax(-1, keepdim=True)) & (worth > -torch.inf)
    name = torch.where(is_best, name, torch.iinfo(name.dtype).max)
    return is_best & (name == name.amin(-1, keepdim=True))
