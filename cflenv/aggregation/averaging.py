"""Rules that do not look at what a message holds."""

from typing import ClassVar, Literal

import torch
from torch import Tensor

from cflenv.aggregation.rule import Context, Memory, Rule, average, blend
from cflenv.common.bounds import Fraction
from cflenv.common.tensors import take
from cflenv.common.types import Inbox, Outcome


class Mean(Rule):
    """The average of all messages: Yang's eq. 10, and Odeyomi's adapt-then-combine."""

    self_weight: Fraction | None = None
    """The device's own share. Unset: it counts as one more message."""
    weighting: Literal["equal", "samples"] = "equal"
    """``"samples"`` weighs each message by the number of samples that its sender reports."""

    convex: ClassVar[bool] = True

    @property
    def reads_sizes(self) -> bool:
        return self.weighting == "samples"

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        if (sizes := context.num_samples) is None:
            return average(own, inbox, self.self_weight)
        theirs = take(sizes, inbox.sender) * inbox.valid
        mine = sizes[:, : own.shape[1], None]
        if self.self_weight is not None:
            # It has its share beforehand, and all of it without a message.
            mine = mine * ~inbox.valid.any(-1, keepdim=True)
        return blend(own, inbox, torch.cat([mine, theirs], -1), self.self_weight or 0)


class Oracle(Mean):
    """The yardstick: it knows the attackers, and averages the rest."""

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        return super().__call__(own, inbox.only(inbox.sender < context.num_honest), context, memory)
