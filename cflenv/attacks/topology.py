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
    """

    search: bool = True

    def aim(self, victims: Victims) -> tuple[Tensor, Tensor]:
        knowledge = victims.knowledge
        num_honest, own = knowledge.num_honest, knowledge.weights
        inbox = victims.honest_inbox.of_first(num_honest)
        hears = own.new_zeros(len(own), num_honest, num_honest)
        hears.scatter_add_(-1, inbox.sender.clamp(max=num_honest - 1), inbox.valid.to(own.dtype))
        mode = _fiedler_vector(hears.maximum(hears.mT), knowledge.counted)
        mode = pad(mode, (0, own.shape[1] - num_honest))[..., None]
        return own, mode * (mode.mT @ own)


def _fiedler_vector(adjacency: Tensor, present: Tensor) -> Tensor:
    """The Laplacian's lowest unit eigenvector that sums to 0; all 0 if one device is present."""
    laplacian = adjacency.sum(-1).diag_embed() - adjacency
    # Lift the constant mode and the absent devices above every other eigenvalue.
    lifted = (present[..., None] & present[:, None]) | (~present).diag_embed()
    modes = torch.linalg.eigh(laplacian + (adjacency.shape[-1] + 1) * lifted).eigenvectors
    return modes[..., 0] * (present.sum(-1, keepdim=True) > 1)
