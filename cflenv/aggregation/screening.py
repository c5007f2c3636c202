"""Rules that judge each message by where it lies from the device's own, and need no majority."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from cflenv.aggregation.gram import gram_matrix, with_own
from cflenv.aggregation.quorum import QuorumRule
from cflenv.aggregation.ranking import lowest
from cflenv.aggregation.rule import Context, Memory, Rule, average, conclude, gossip
from cflenv.common.bounds import (
    Fraction,
    NonNegative,
    Positive,
)
from cflenv.common.primitives import combine, distances
from cflenv.common.types import Inbox, Outcome

# Stretching an offset further than this would blow up the rounding errors of the weights.
_MAX_RESCALING = 1e3


def reach_within(radius: Tensor, gaps: Tensor) -> Tensor:
    """The factors that clip offsets of length ``gaps`` to each device's ``radius``."""
    return torch.where(gaps <= radius[..., None], 1, radius[..., None] / gaps).nan_to_num(0)


class Balance(Rule):
    """BALANCE: accepts a message within ``γ · exp(−κ·t/T) · ‖own‖`` of the device's own."""

    gamma: Positive = 1.0
    """γ, the first radius, in units of the device's own norm."""
    kappa: NonNegative = 0.0
    """κ: over the episode, the radius falls by e to this power."""
    self_weight: Fraction | None = None
    """The device's own share. Unset: it counts as one more message."""

    convex: ClassVar[bool] = True

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        tightening = (-self.kappa * context.random.round / context.num_rounds).exp()
        radius = self.gamma * tightening[:, None] * own.norm(dim=-1)
        return average(
            own, inbox.only(distances(own, inbox) <= radius[..., None]), self.self_weight
        )


class NeighborRule(QuorumRule):
    """A rule that ranks the neighbors alone, and needs one more of them than b."""

    self_weight: Fraction | None = None
    """The device's own share. Unset: it counts as one more message."""

    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        return count - 1


class NearestNeighborAveraging(NeighborRule):
    """Drops the b messages farthest from the device's own, and averages the rest."""

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        near = lowest(distances(own, inbox), inbox.valid, inbox.valid.sum(-1) - b)
        return average(own, inbox.only(near), self.self_weight)


class ClippedGossip(NeighborRule):
    """Self-centered clipping: averages the messages, each clipped to a ball around the own one."""

    radius: Positive | None = None
    """τ. Unset: ``√(Σ distance² / b)`` over all neighbors but the b farthest."""

    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        return torch.full_like(count, self.max_byzantine) if self.radius else count - 1

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        gaps = distances(own, inbox)
        if self.radius:
            radius = gaps.new_full(b.shape, self.radius)
        else:
            near = lowest(gaps, inbox.valid, inbox.valid.sum(-1) - b)
            spread = torch.where(near, gaps, 0).norm(dim=-1)
            radius = torch.where(b > 0, spread / b.to(own.dtype).sqrt(), torch.inf)
        return gossip(own, inbox, reach_within(radius, gaps), self.self_weight)


class CsPlus(NeighborRule):
    """CS+: clips the 2b messages farthest from the device's own to the distance of the next."""

    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        return (count - 1) // 2

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        gaps = distances(own, inbox)
        near = lowest(gaps, inbox.valid, inbox.valid.sum(-1) - 2 * b)
        radius = torch.where(near, gaps, 0).amax(-1)
        return gossip(own, inbox, reach_within(radius, gaps), self.self_weight)


class ZenoPlusPlus(Rule):
    """Zeno++'s test, with the device's own last update in the place of the validation gradient.

    A message's offset from where the device started is rescaled to the length of that update, and
    averaged with it if they agree well enough.
    """

    min_cosine: Annotated[float, Field(ge=-1, le=1)] = 0.0
    """The paper's test ``γ⟨v, g⟩ − ρ‖g‖² ≥ −γε`` is this bound, with ``ρ/γ − ε/‖v‖²`` for it."""

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        # The device's own message joins the inbox, so that all offsets are taken from the start.
        products = gram_matrix(context.start, with_own(own, inbox))[..., 1:, 1:]
        lengths = products.diagonal(dim1=-2, dim2=-1).sqrt()
        cosine = products[..., 0, 1:] / (lengths[..., :1] * lengths[..., 1:])
        rescaling = (lengths[..., :1] / lengths[..., 1:]).to(own.dtype)
        accepted = inbox.valid & (cosine >= self.min_cosine) & (rescaling <= _MAX_RESCALING)
        share = 1 / (accepted.sum(-1, keepdim=True).to(own.dtype) + 1)
        weights = torch.where(accepted, share * rescaling, 0)
        model = combine(own, share[..., 0], inbox, weights)
        model.addcmul_(context.start, 1 - share - weights.sum(-1, keepdim=True))
        return conclude(model, accepted.to(own.dtype))
