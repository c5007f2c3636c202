"""Rules that do not look at what a message holds."""

from typing import ClassVar

from torch import Tensor

from cflenv.aggregation.rule import Context, Memory, Rule, average
from cflenv.common.bounds import Fraction
from cflenv.common.types import Inbox, Outcome


class Mean(Rule):
    """The average of all messages: Yang's eq. 10, and Odeyomi's adapt-then-combine."""

    self_weight: Fraction | None = None
    """The device's own share. Unset: it counts as one more message."""

    convex: ClassVar[bool] = True

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        return average(own, inbox, self.self_weight)


class Oracle(Mean):
    """The yardstick: it knows the attackers, and averages the rest."""

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        return average(own, inbox.only(inbox.sender < context.num_honest), self.self_weight)
