"""What every aggregation rule is given, and must return."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor

from cflenv.aggregation.mixing import Step, premix
from cflenv.common.bounds import (
    Count,
    WholeNumber,
)
from cflenv.common.primitives import combine
from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.tensors import choose, take
from cflenv.common.types import AfterRule, Codec, Inbox, LocalData, Outcome

Memory = dict[str, Tensor]
"""A device's notes on the sender in each slot of its inbox, ``[networks, devices, slots]`` each."""


@dataclass(frozen=True)
class Context:
    """What a rule may use besides the messages."""

    random: Random  # its `round` counts from 0
    num_rounds: int
    start: Tensor  # [networks, devices, values]: `own - start` is the device's last update
    codec: Codec
    # Scores messages [networks, devices, candidates, values] on a batch of the device's own data.
    loss: Callable[[Tensor], Tensor]
    num_honest: int  # ground truth, for the oracle alone: senders from this row on are Byzantine
    local_data: LocalData | None = None  # None outside a simulation
    num_samples: Tensor | None = None  # [networks, devices], as reported, if the rule reads sizes


class Rule(Part):
    """A pure function of its arguments, so that an attack can try messages on it.

    A device with an empty inbox must keep its model.
    """

    max_byzantine: WholeNumber = 1
    """b: how many of a device's senders the rule must withstand, if it asks."""
    discard_malformed: bool = True
    """Whether NaN, infinite or huge messages, and precisions ≤ 0, are dropped before the rule."""
    before: tuple[Step, ...] = ()
    """Steps that the messages go through first, in order: ``"nnm"``, ``"arc"``, ``"bucketing"``."""
    bucket_size: Count = 2
    """How many messages ``"bucketing"`` averages into one."""

    remembers: ClassVar[dict[str, float]] = {}
    """The notes that the rule keeps on each neighbor, with their values for a stranger."""
    convex: ClassVar[bool] = False
    """Whether each value of the result lies among the inputs', so that it needs no check."""
    reads_data: ClassVar[bool] = False
    """Whether the rule scores messages on the device's own data."""

    @abstractmethod
    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome: ...

    @property
    def reads_sizes(self) -> bool:
        """Whether devices report how many samples they hold."""
        return False

    def check(self, num_values: int) -> None:
        """Raise ``ValueError`` if the rule cannot work on messages of this length."""

    def run(
        self,
        own: Tensor,
        inbox: Inbox,
        context: Context,
        memory: Memory,
        well_formed: Callable[[Tensor], Tensor],
        after_rule: AfterRule | None = None,
        weights: Tensor | None = None,
    ) -> Outcome:
        """The rule behind its shared steps. A malformed result is refused, as a fallback.

        With ``weights`` from 0 to 1 for the slots, the rule is given ``own + weight · (message −
        own)`` in place of each message, and no message of weight 0.
        """
        if weights is not None:
            inbox = inbox.only(weights > 0)
        heard = inbox.valid.any(-1)
        if self.discard_malformed:
            inbox = inbox.only(take(well_formed(inbox.pool), inbox.row))
        if weights is not None:
            inbox = _drawn_in(own, inbox, weights)
        outcome = self._after(self.before, own, inbox, context, memory)
        if self.discard_malformed and not self.convex:
            sound = well_formed(outcome.model)
            outcome = replace(
                outcome,
                model=choose(sound, outcome.model, own),
                verdict=outcome.verdict * sound[..., None],
                fallback=outcome.fallback | ~sound,
            )
        outcome = replace(outcome, fallback=outcome.fallback & heard)
        outcome = after_rule(own, inbox, outcome) if after_rule else outcome
        return outcome if weights is None else replace(outcome, verdict=outcome.verdict * weights)

    def _after(
        self, steps: tuple[Step, ...], own: Tensor, inbox: Inbox, context: Context, memory: Memory
    ) -> Outcome:
        if not steps:
            return self(own, inbox, context, memory)
        mixture = premix(steps[0], own, inbox, self.max_byzantine, self.bucket_size, context.random)
        outcome = self._after(steps[1:], mixture.own, mixture.inbox, context, memory)
        # A device that falls back on its own model must get the one that nothing was mixed into.
        refused = outcome.fallback & (outcome.verdict.sum(-1) == 0)
        model = choose(refused, own, outcome.model)
        return replace(outcome, model=model, verdict=mixture.credit(outcome.verdict, inbox))


def _drawn_in(own: Tensor, inbox: Inbox, weights: Tensor) -> Inbox:
    """Each slot gets a row of its own in the pool."""
    pool = take(inbox.pool, inbox.row).lerp_(own[:, :, None], 1 - weights[..., None]).flatten(1, 2)
    row = torch.arange(pool.shape[1], device=pool.device).repeat(len(pool), 1)
    return replace(inbox, pool=pool, row=row.view(inbox.row.shape))


def average(own: Tensor, inbox: Inbox, self_weight: float | None = None) -> Outcome:
    """Accept every valid message, with equal weights.

    Args:
        own: The devices' own messages.
        inbox: The messages to accept.
        self_weight: The device's own share. By default it counts as one more message.
    """
    return gossip(own, inbox, inbox.valid.to(own.dtype), self_weight)


def gossip(own: Tensor, inbox: Inbox, reach: Tensor, self_weight: float | None = None) -> Outcome:
    """:func:`average`, with each message first drawn in to ``own + reach · (message − own)``."""
    reach = torch.where(inbox.valid, reach, 0)
    count = inbox.valid.sum(-1, keepdim=True).to(own.dtype)
    share = 1 / (count + 1) if self_weight is None else (1 - self_weight) / count.clamp(min=1)
    weights = reach * share
    return conclude(combine(own, (1 - weights.sum(-1)).clamp(min=0), inbox, weights), reach)


def blend(own: Tensor, inbox: Inbox, shares: Tensor, self_weight: float = 0.0) -> Outcome:
    """A weighted mean of the device's own message and those in its slots.

    Args:
        own: The devices' own messages.
        inbox: The other messages.
        shares: ``[networks, devices, 1 + slots]``, the device's own first, in any unit.
        self_weight: A share that the device keeps for its own message beforehand.
    """
    shares = shares.to(own.dtype)
    weights = shares * ((1 - self_weight) / shares.sum(-1, keepdim=True))
    model = combine(own, weights[..., 0] + self_weight, inbox, weights[..., 1:])
    return conclude(model, (shares[..., 1:] / shares.amax(-1, keepdim=True)).nan_to_num(0))


def conclude(model: Tensor, verdict: Tensor) -> Outcome:
    """The outcome of a rule that did not fall back, and keeps no notes."""
    return Outcome(model, verdict, verdict.new_zeros(verdict.shape[:2], dtype=torch.bool), {})
