"""What the rules that must be told b do when a device has too few neighbors for it."""

from abc import abstractmethod
from dataclasses import replace
from typing import ClassVar, Literal

from torch import Tensor

from cflenv.aggregation.rule import Context, Memory, Rule
from cflenv.common.bounds import Fraction
from cflenv.common.types import Inbox, Outcome


class QuorumRule(Rule):
    """A rule that needs enough messages to withstand ``max_byzantine`` of them."""

    too_few: Literal["keep", "lower_b"] = "keep"
    """With too few messages, a device keeps its model, or assumes the largest b that they allow.

    Only ``"keep"`` is safe: the lower b may be 0. Both count as a fallback.
    """

    convex: ClassVar[bool] = True

    @abstractmethod
    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        """The largest b that the rule allows for ``count`` received messages of this length."""

    @abstractmethod
    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        """The rule, given a b ``[networks, devices]`` that each inbox allows. It may be empty."""

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        allowed = self.withstands(inbox.valid.sum(-1), own.shape[-1])
        short = allowed < self.max_byzantine
        b = allowed.clamp(0, self.max_byzantine)
        if self.too_few == "keep":
            inbox, b = inbox.only(~short[..., None]), b.masked_fill(short, 0)
        return replace(self.screen(own, inbox, context, b), fallback=short)


class MajorityRule(QuorumRule):
    """A rule made for a server. A device runs it on n inputs: its own message and those it got."""

    self_weight: Fraction = 0.0
    """The share of the device's own message in a last mix with the result."""

    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        return count // 2
