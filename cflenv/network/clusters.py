"""The clustered topology that Yang compares with."""

from dataclasses import replace

import torch
from torch import Tensor

from cflenv.common.bounds import (
    Count,
)
from cflenv.common.tensors import take
from cflenv.common.types import Inbox, Outcome
from cflenv.network.links import LinkContext, Links, Phase

_NUM_ELECTIONS = 3


class Clusters(Links):
    """Members send to a head, which aggregates and sends the result back.

    Clusters form anew each round among mutual neighbors, so models spread between them. A device
    whose random ticket beats those of its free neighbors becomes a head; each free device applies
    to the nearest new head, which takes the nearest applicants. After three such elections, whoever
    is left stays alone for the round.
    """

    max_members: Count = 3
    """Members per head. A head shares its bandwidth among them when it replies."""
    byzantine_heads: bool = True
    """Whether an attacker can be elected. False is an idealization that uses ground truth."""
    members_screen: bool = True
    """Whether members refuse a reply that the aggregation rule rejects."""

    def __call__(self, context: LinkContext) -> list[Phase]:
        peers = context.neighbors
        ticket = context.random.uniform("election", len(context.byzantine))
        if not self.byzantine_heads:
            ticket = ticket.masked_fill(context.byzantine, 0)
        free = context.present
        leads = torch.zeros_like(peers.mutual)
        for _ in range(_NUM_ELECTIONS):
            available = peers.mutual & take(free, peers.device)
            head = free & (ticket > (take(ticket, peers.device) * available).amax(-1))
            applies = _first(available & take(head, peers.device) & free[..., None], 1)
            admits = _first(peers.mutual & peers.opposite(applies), self.max_members)
            leads = leads | admits
            free = free & ~head & ~(applies & peers.opposite(admits)).any(-1)
        upload = Phase(peers, peers.mutual & peers.opposite(leads))
        return [upload, Phase(peers, leads, after_rule=self._adopt)]

    def _adopt(self, own: Tensor, inbox: Inbox, outcome: Outcome) -> Outcome:
        """A head's reply is a finished aggregate, so it replaces the member's model."""
        passed = outcome.verdict >= (0.5 if self.members_screen else 0.0)
        # One message is too few for most rules to judge; a member then trusts its head.
        trusted = inbox.valid & (passed | outcome.fallback[..., None])
        adopts, slot = trusted.max(-1, keepdim=True)
        model = torch.where(adopts, take(inbox.pool, inbox.row.gather(-1, slot)[..., 0]), own)
        return replace(outcome, model=model, verdict=trusted.to(own.dtype))


def _first(mask: Tensor, count: int) -> Tensor:
    return mask & (mask.cumsum(-1) <= count)
