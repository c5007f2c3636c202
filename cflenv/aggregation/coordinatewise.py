"""Rules that treat each coordinate by itself."""

import torch
from torch import Tensor

from cflenv.aggregation.ordering import step_by_signs, trim
from cflenv.aggregation.quorum import MajorityRule, QuorumRule
from cflenv.aggregation.rule import Context, Memory, Rule, conclude
from cflenv.common.bounds import (
    Count,
    Fraction,
    Positive,
)
from cflenv.common.types import Inbox, Outcome


class TrimmedMean(QuorumRule):
    """BRIDGE-T: drops each coordinate's b lowest and b highest values among the neighbors.

    The device's own value is never dropped, and counts as one more in the mean of the rest.
    """

    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        return (count - 1) // 2

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        middle, kept = trim(own, inbox, b)
        num_kept = (inbox.valid.sum(-1) - 2 * b).to(own.dtype)
        return conclude(middle.lerp_(own, 1 / (num_kept[..., None] + 1)), kept)


class WeightedScreening(TrimmedMean):
    """Odeyomi's modified coordinate-wise screening (eq. 18): BRIDGE-T with a fixed own share."""

    self_weight: Fraction = 0.5
    """The device's own share."""

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        middle, kept = trim(own, inbox, b)
        return conclude(middle.lerp_(own, self.self_weight), kept)


class Byrdie(TrimmedMean):
    """ByRDiE's screening: BRIDGE-T on a part of the coordinates, which moves on every round."""

    sweep_rounds: Count = 2
    """Rounds until every weight has had its turn. The paper takes one round per weight."""

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        outcome = super().screen(own, inbox, context, b)
        # A weight's precision, if it has one, takes the same turn.
        num_weights = context.codec.weights(own[0, 0]).shape[-1]
        weight = torch.arange(own.shape[-1], device=own.device) % num_weights
        turn = context.random.round[:, None, None] % self.sweep_rounds
        model = torch.where(weight % self.sweep_rounds == turn, outcome.model, own)
        return conclude(model, outcome.verdict)


class Median(MajorityRule):
    """BRIDGE-M: each coordinate's median over the device and its neighbors."""

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        median, kept = trim(own, inbox, inbox.valid.sum(-1) // 2, with_own=True)
        return conclude(median.lerp_(own, self.self_weight), kept)


class TvNorm(Rule):
    """A subgradient step on the total-variation penalty ``λ · Σ ‖own − message‖₁``."""

    step_size: Positive = 0.003
    """λ times the learning rate: how far one neighbor can move a coordinate in a round."""

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        return conclude(step_by_signs(own, inbox, self.step_size), inbox.valid.to(own.dtype))
