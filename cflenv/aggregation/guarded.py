"""A rule that needs neither a majority nor b: each neighbor earns trust on the device's data."""

from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from cflenv.aggregation.rule import Context, Memory, Rule
from cflenv.aggregation.trial import Trial, contrasts
from cflenv.common.bounds import (
    AtLeastOne,
    Fraction,
    Positive,
)
from cflenv.common.types import Inbox, Outcome

# Trust goes from none to full while a neighbor's record of progress rises by this much.
_RAMP = 0.08
# A stranger starts with the record of this many messages, each this far below any trust.
_PROBATION_MESSAGES, _PROBATION_DEFICIT = 4, 0.05


class Guarded(Rule):
    """Clips each message, puts it to two tests on a class-balanced batch, and averages by merit.

    *Progress* asks whether the message, seen from where the device started the round, tells the
    classes apart better. One round's answer is noisy, so its running mean sets the sender's trust.
    *Benefit* asks how far toward the message the loss keeps falling. Undoing the device's own
    noisy step passes the second test and fails the first; pulling it away from its neighbors does
    the reverse.

    A device with few classes knows them better than any honest neighbor does, so it credits
    each message with some progress.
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
    leniency: Fraction = 1.0
    """How far ``radius``, ``min_progress`` and ``max_weight`` give way on a device that lacks many
    classes. With 0 they do not, and such a device ends up learning alone."""

    remembers: ClassVar[dict[str, float]] = {"progress": 0, "num_heard": 0}
    convex: ClassVar[bool] = True
    reads_data: ClassVar[bool] = True

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        trial = Trial(own, inbox, context, self.radius, self.leniency)
        progress = torch.where(inbox.valid, trial.unpacked(_progress(trial)), -1)
        notes = self._record(progress, trial.allowance, memory)
        trust = ((notes["progress"] - self.min_progress) / _RAMP).clamp(0, 1)
        nearness = (self.fading_radii * trial.reach).clamp(max=1)
        merit = trust * nearness * trial.unpacked(trial.benefit())
        return trial.conclusion(merit, self.max_weight, notes)

    def _record(self, progress: Tensor, credit: Tensor, memory: Memory) -> Memory:
        num_heard = memory["num_heard"] + 1
        first = self.min_progress - _PROBATION_DEFICIT + credit
        past = torch.where(num_heard > 1, memory["progress"], first)
        span = (num_heard + _PROBATION_MESSAGES).clamp(max=self.memory_rounds)
        return {"progress": past.lerp(progress + credit, 1 / span), "num_heard": num_heard}


def _progress(trial: Trial) -> Tensor:
    """The correlation between the targets and the change of outputs since the round began."""
    change = contrasts(trial.proposed - trial.before).flatten(-2)
    targets = contrasts(trial.data.targets[:, :, None]).flatten(-2)
    lengths = (change.norm(dim=-1) * targets.norm(dim=-1)).clamp(min=1e-30)
    return ((change * targets).sum(-1) / lengths).nan_to_num(-1).clamp(-1, 1)
