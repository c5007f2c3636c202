"""Attacks that use the graph to keep the honest devices apart."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.attacks.aiming import AimedAttack, Victims
from cflenv.common.bounds import (
    Positive,
)
from cflenv.common.primitives import combine

_SAME_RATE = 1e-9


class Dissensus(AimedAttack):
    """The attackers pull a victim away from its honest neighbors, ε times as hard as those do."""

    strength: Positive = 1.0
    """ε. At 1, averaging leaves the victim where it was."""

    def aim(self, victims: Victims) -> tuple[Tensor, Tensor]:
        knowledge, honest = victims.knowledge, victims.honest_inbox
        honest = replace(honest, pool=knowledge.codec.weights(honest.pool))
        own = knowledge.weights
        share = 1 / victims.attacked.sum(-1).clamp(min=1).to(own.dtype)
        return own, combine(own, share * honest.valid.sum(-1), honest, -share[..., None])


class Spectral(AimedAttack):
    """Pushes the honest devices apart along the slowest mode of gossip on this round's graph.

    Victim i gets ``x_i + z · e_i · Σ e_j x_j``, where e is the honest graph's Fiedler vector.
    Where several modes are slowest, their pushes add up. On a disconnected graph that is the mean
    model of the victim's component, less the mean of all.
    """

    search: bool = True

    def aim(self, victims: Victims) -> tuple[Tensor, Tensor]:
        knowledge = victims.knowledge
        num_honest, own = knowledge.num_honest, knowledge.weights
        inbox = victims.honest_inbox.of(slice(num_honest))
        hears = own.new_zeros(len(own), num_honest, num_honest)
        hears.scatter_add_(-1, inbox.sender.clamp(max=num_honest - 1), inbox.valid.to(own.dtype))
        projection = _onto_slowest_modes(hears.maximum(hears.mT), knowledge.counted).to(own.dtype)
        return own, pad(projection @ own[:, :num_honest], (0, 0, 0, own.shape[1] - num_honest))


def _onto_slowest_modes(adjacency: Tensor, present: Tensor) -> Tensor:
    """Projects onto the Laplacian's lowest eigenspace of vectors that sum to 0."""
    laplacian = adjacency.sum(-1).diag_embed() - adjacency
    # Lift the constant mode and the absent devices above every other eigenvalue.
    lifted = (present[..., None] & present[:, None]) | (~present).diag_embed()
    rates, modes = torch.linalg.eigh((laplacian + (adjacency.shape[-1] + 1) * lifted).double())
    slowest = (rates < rates[:, :1] + _SAME_RATE) & (present.sum(-1, keepdim=True) > 1)
    return (modes * slowest[:, None]) @ modes.mT
