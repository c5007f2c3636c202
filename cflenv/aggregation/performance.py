"""Rules that try each message on a batch of the device's own data."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from cflenv.aggregation.gram import with_own
from cflenv.aggregation.ranking import lowest
from cflenv.aggregation.rule import Context, Memory, Rule, average
from cflenv.aggregation.screening import NeighborRule
from cflenv.common.bounds import (
    Fraction,
    NonNegative,
)
from cflenv.common.primitives import distances
from cflenv.common.tensors import take
from cflenv.common.types import Inbox, Outcome


def _losses(inbox: Inbox, context: Context) -> Tensor:
    """The loss of whatever each slot points at, so only that of a valid slot has a meaning."""
    return context.loss(take(inbox.pool, inbox.row))


class Zeno(NeighborRule):
    """Drops the b messages with the highest ``loss + ρ · ‖message − own‖²``; averages the rest."""

    penalty: NonNegative = 0.01
    """ρ."""

    reads_data: ClassVar[bool] = True

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        scores = _losses(inbox, context) + self.penalty * distances(own, inbox).square()
        best = lowest(scores, inbox.valid, inbox.valid.sum(-1) - b)
        return average(own, inbox.only(best), self.self_weight)


class Basil(NeighborRule):
    """BASIL's choice: the received model with the lowest loss."""

    self_weight: Fraction = 0.0
    """The device's own share. In the paper's ring, a device hands its model on and keeps none."""

    reads_data: ClassVar[bool] = True

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        best = lowest(_losses(inbox, context), inbox.valid, torch.ones_like(b))
        return average(own, inbox.only(best), self.self_weight)


class Ubar(Rule):
    """UBAR: of the nearest messages, averages those whose loss is no higher than the own one's.

    If there is none, it takes the best of the nearest.
    """

    honest_share: Annotated[float, Field(gt=0, le=1)] = 0.5
    """ρ: the share of the messages that count as nearest, rounded down, and at least one."""
    self_weight: Fraction = 0.5
    """α: the device's own share."""

    convex: ClassVar[bool] = True
    reads_data: ClassVar[bool] = True

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        count = (self.honest_share * inbox.valid.sum(-1).double() + 1e-9).long().clamp(min=1)
        near = lowest(distances(own, inbox), inbox.valid, count)
        own_loss, losses = _losses(with_own(own, inbox), context).tensor_split([1], -1)
        best = lowest(losses, near, torch.ones_like(count))
        return average(own, inbox.only(best | (near & (losses <= own_loss))), self.self_weight)
