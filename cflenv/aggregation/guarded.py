"""A rule that needs neither a majority nor b: each neighbor earns trust on the device's data."""

from dataclasses import replace
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from cflenv.aggregation.rule import Context, Memory, Rule, conclude
from cflenv.aggregation.screening import reach_within
from cflenv.common.bounds import (
    AtLeastOne,
    Positive,
)
from cflenv.common.primitives import combine, distances
from cflenv.common.tensors import take
from cflenv.common.types import Inbox, LocalData, Outcome

# Trust goes from none to full while a neighbor's record of progress rises by this much.
_RAMP = 0.08
# A stranger starts with the record of this many messages, each this far below any trust.
_PROBATION_MESSAGES, _PROBATION_DEFICIT = 4, 0.05
# Each class that the device lacks gets this much of every target. Otherwise a neighbor that
# teaches such a class would seem harmful, and one that erases it helpful.
_UNSEEN_SHARE = 0.05


class Guarded(Rule):
    """Clips each message, puts it to two tests on a class-balanced batch, and averages by merit.

    *Progress* asks whether the message, seen from where the device started the round, tells the
    classes apart better. One round's answer is noisy, so its running mean sets the sender's trust.
    *Benefit* asks how far toward the message the loss keeps falling. Undoing the device's own
    noisy step passes the second test and fails the first; pulling it away from its neighbors does
    the reverse.

    The result is a weighted mean of the messages, within ``radius`` updates of the device's own.
    """

    radius: Positive = 2.0
    """Messages are clipped to this distance, in lengths of the device's last update."""
    fading_radii: AtLeastOne = 12.0
    """Beyond this many radii a message fades, since clipped noise often passes both tests."""
    min_progress: Annotated[float, Field(ge=-1, le=1)] = -0.11
    """The record, a mean of cosines, at which trust begins. Honest senders score about 0.05."""
    memory_rounds: AtLeastOne = 20.0
    """About how many of a sender's messages its record covers."""
    max_weight: Positive = 1.0
    """The weight of a message that passes both tests in full, against 1 for the device's own."""

    remembers: ClassVar[dict[str, float]] = {"progress": 0, "num_heard": 0}
    convex: ClassVar[bool] = True
    reads_data: ClassVar[bool] = True

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        local_data, weights = context.local_data, context.codec.weights
        if local_data is None:
            raise ValueError("guarded needs each device's data and memory, so a simulation")
        update_length = (own - context.start).norm(dim=-1)
        reach = reach_within(self.radius * update_length, distances(own, inbox))

        mine = weights(own)[:, :, None]
        clipped = take(weights(inbox.pool), inbox.row).lerp_(mine, 1 - reach[..., None])
        before = local_data.outputs(weights(context.start)[:, :, None])
        after, proposed = local_data.outputs(mine), local_data.outputs(clipped)

        progress = torch.where(inbox.valid, _progress(local_data, proposed - before), -1)
        notes = self._record(progress, memory)
        trust = ((notes["progress"] - self.min_progress) / _RAMP).clamp(0, 1)
        nearness = (self.fading_radii * reach).clamp(max=1)
        merit = torch.where(
            inbox.valid, trust * nearness * _benefit(local_data, after, proposed), 0
        )

        verdict = merit * reach
        shares = verdict / (1 / self.max_weight + merit.sum(-1, keepdim=True))
        model = combine(own, 1 - shares.sum(-1), inbox, shares)
        return replace(conclude(model, verdict), memory=notes)

    def _record(self, progress: Tensor, memory: Memory) -> Memory:
        num_heard = memory["num_heard"] + 1
        past = torch.where(
            num_heard > 1, memory["progress"], self.min_progress - _PROBATION_DEFICIT
        )
        span = (num_heard + _PROBATION_MESSAGES).clamp(max=self.memory_rounds)
        return {"progress": past.lerp(progress, 1 / span), "num_heard": num_heard}


def _progress(local_data: LocalData, change: Tensor) -> Tensor:
    """The correlation between a change of the outputs and the targets, in [−1, 1].

    What the change does to all samples alike is left out: that is the sender's mix of classes,
    which on non-IID data drowns everything else.
    """
    change, targets = (
        each - each.mean(-2, keepdim=True) for each in (change, local_data.targets[:, :, None])
    )
    if change.shape[-1] > 1:
        # Raising all of a sample's class scores alike changes nothing.
        change = change - change.mean(-1, keepdim=True)
    change, targets = change.flatten(-2), targets.flatten(-2)
    lengths = (change.norm(dim=-1) * targets.norm(dim=-1)).clamp(min=1e-30)
    return ((change * targets).sum(-1) / lengths).nan_to_num(-1).clamp(-1, 1)


def _benefit(local_data: LocalData, own: Tensor, proposed: Tensor) -> Tensor:
    """0 if the loss rises from the ``own`` outputs on, and 1 if it falls until halfway or later."""
    targets = local_data.targets[:, :, None]
    if targets.shape[-1] > 1:
        targets = targets + _UNSEEN_SHARE * (targets.sum(-2, keepdim=True) == 0)
        targets = targets / targets.sum(-1, keepdim=True)
    change = proposed - own
    first, last = (
        (change * local_data.loss_gradient(end, targets)).sum((-2, -1)) for end in (own, proposed)
    )
    # The slope along the way, taken to grow linearly from the first to the last, is 0 here.
    lowest = -first / (last - first).clamp(min=1e-30)
    return (2 * lowest).nan_to_num(0).clamp(0, 1)
