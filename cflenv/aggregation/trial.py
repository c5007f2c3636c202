"""Clipping messages and trying them on a device's own data, for the rules that weigh by merit."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from cflenv.aggregation.rule import Context, Memory, conclude
from cflenv.aggregation.screening import reach_within
from cflenv.common.primitives import combine, distances
from cflenv.common.tensors import take
from cflenv.common.types import Inbox, LocalData, Outcome

# Each class that the device lacks gets this much of every target. Otherwise a neighbor that
# teaches such a class would seem harmful, and one that erases it helpful.
_UNSEEN_SHARE = 0.05
# What a full allowance adds to the factors on the radius and on a message's weight.
_WIDENING, _WEIGHTING = 15, 3


@dataclass(frozen=True)
class Trial:
    """What each clipped message would do to a device's outputs on a class-balanced batch.

    A device fills few of its slots, and trying one is costly. So the messages are *packed* into the
    first slots, and :meth:`unpacked` takes results back to the inbox's.
    """

    own: Tensor
    inbox: Inbox
    context: Context
    radius: float  # in lengths of the device's last update
    leniency: float = 1.0

    @property
    def data(self) -> LocalData:
        if self.context.local_data is None:
            raise ValueError("this rule needs each device's data and memory, so a simulation")
        return self.context.local_data

    @cached_property
    def update_length(self) -> Tensor:
        return (self.own - self.context.start).norm(dim=-1)

    @cached_property
    def gaps(self) -> Tensor:
        return distances(self.own, self.inbox)

    @cached_property
    def reach(self) -> Tensor:
        """The factor that clips each slot's offset from the own message."""
        radius = self.radius * (1 + _WIDENING * self.allowance[..., 0])
        return reach_within(radius * self.update_length, self.gaps)

    @cached_property
    def own_weights(self) -> Tensor:
        return self.context.codec.weights(self.own)

    @cached_property
    def start_weights(self) -> Tensor:
        return self.context.codec.weights(self.context.start)

    @cached_property
    def packed_weights(self) -> Inbox:
        """The messages' weights."""
        inbox = self.inbox
        slots = map(self.packed, (inbox.row, inbox.sender, inbox.age, inbox.valid))
        return Inbox(self.context.codec.weights(inbox.pool), *slots)

    @cached_property
    def clipped(self) -> Tensor:
        """``[networks, devices, packed, weights]``."""
        sent = take(self.packed_weights.pool, self.packed_weights.row)
        return sent.lerp_(self.own_weights[:, :, None], 1 - self.packed(self.reach)[..., None])

    @cached_property
    def before(self) -> Tensor:
        """The outputs before the last local training, ``[networks, devices, 1, samples, n]``."""
        return self.data.outputs(self.start_weights[:, :, None])

    @cached_property
    def after(self) -> Tensor:
        return self.data.outputs(self.own_weights[:, :, None])

    @cached_property
    def proposed(self) -> Tensor:
        """The outputs of the clipped messages, ``[networks, devices, packed, samples, n]``."""
        return self.data.outputs(self.clipped)

    @cached_property
    def lacking(self) -> Tensor:
        """1 for each class that is not in the batch, ``[networks, devices, 1, 1, n]``."""
        targets = self.data.targets[:, :, None]
        return ((targets.sum(-2, keepdim=True) == 0) & (targets.shape[-1] > 1)).to(targets.dtype)

    @cached_property
    def allowance(self) -> Tensor:
        """From 0 to 1, ``[networks, devices, 1]``: the share of lacking classes, cubed.

        A device with few classes soon fits them, so its updates shrink while it has most to learn
        from its neighbors. Their messages must then reach farther, and weigh more.
        """
        return self.leniency * self.lacking.mean(-1)[..., 0] ** 3

    def loss_gradient(self, outputs: Tensor) -> Tensor:
        """For targets that leave some room for the lacking classes."""
        room = _UNSEEN_SHARE * self.lacking
        targets = (self.data.targets[:, :, None] + room) / (1 + room.sum(-1, keepdim=True))
        return self.data.loss_gradient(outputs, targets)

    @cached_property
    def own_gradient(self) -> Tensor:
        return self.loss_gradient(self.after)

    def benefit(self) -> Tensor:
        """Packed: 0 if the loss rises from the own model on, and 1 if it falls until halfway."""
        change = self.proposed - self.after
        first, last = (
            (change * each).sum((-2, -1))
            for each in (self.own_gradient, self.loss_gradient(self.proposed))
        )
        # The slope along the way, taken to grow linearly from the first to the last, is 0 here.
        lowest = -first / (last - first).clamp(min=1e-30)
        return (2 * lowest).nan_to_num(0).clamp(0, 1)

    def packed(self, values: Tensor) -> Tensor:
        return values.gather(2, self._order)

    def unpacked(self, values: Tensor) -> Tensor:
        """``[networks, devices, packed, ...]`` by slot. An empty slot's entry means nothing."""
        place = (self.inbox.valid.cumsum(-1) - 1).clamp(min=0)
        return values.take_along_dim(place.view(*place.shape, *[1] * (values.dim() - 3)), 2)

    def conclusion(self, merit: Tensor, max_weight: float, notes: Memory) -> Outcome:
        """The mean of the own message and the clipped ones, whose weights follow their merits.

        Whatever the merits, it lies no farther from the own message than a clipped one can.
        """
        merit = torch.where(self.inbox.valid, merit.nan_to_num(0).clamp(0, 1), 0)
        verdict = merit * self.reach
        own_weight = 1 / (max_weight * (1 + _WEIGHTING * self.allowance))
        shares = verdict / (own_weight + merit.sum(-1, keepdim=True))
        model = combine(self.own, 1 - shares.sum(-1), self.inbox, shares)
        return replace(conclude(model, verdict), memory=notes)

    @cached_property
    def _order(self) -> Tensor:
        valid = self.inbox.valid
        # A GPU cannot size a tensor by values without a wait.
        count = max(int(valid.sum(-1).max()), 1) if valid.is_cpu else None
        return (~valid).argsort(dim=-1, stable=True)[..., :count]


def contrasts(outputs: Tensor) -> Tensor:
    """``[..., samples, n]`` without what all samples share, or all of a sample's class scores.

    The first is a model's mix of classes, which on non-IID data drowns everything else. The second
    changes no prediction.
    """
    outputs = outputs - outputs.mean(-2, keepdim=True)
    return outputs - outputs.mean(-1, keepdim=True) if outputs.shape[-1] > 1 else outputs
