"""What devices do with their inboxes: check, aggregate, and take notes."""

from dataclasses import replace

import torch
from torch import Tensor

from cflenv.aggregation.rule import Context, Memory
from cflenv.common.memory import Notebook
from cflenv.common.primitives import distances
from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree, take
from cflenv.common.types import Inbox, Outcome, Update
from cflenv.devices import Devices
from cflenv.local_data import LocalData

# A device remembers this many times as many neighbors as it can hear at once.
_NOTEBOOK_DEPTH = 5
# About how many of a sender's messages the running mean of its verdicts covers.
_ACCEPTANCE_SPAN = 10


class Receivers:
    """Runs a scenario's aggregation rule for the learners."""

    def __init__(self, devices: Devices, num_slots: int) -> None:
        self.devices = devices
        self.rule = devices.scenario.aggregation
        self.rule.check(devices.num_values)
        num_devices = devices.scenario.network.num_devices
        self._capacity = min(num_devices, _NOTEBOOK_DEPTH * num_slots)

    def blank_notebook(self, models: Tensor) -> Notebook:
        strangers = dict.fromkeys(("age", "distance", "verdict", "acceptance", "num_messages"), 0.0)
        return Notebook.blank(models, self._capacity, strangers | self.rule.remembers)

    def context(self, update: Update, holdings: Tree, random: Random) -> Context:
        devices = self.devices
        data = LocalData(devices, holdings, random, "screening")
        num_rounds, codec = devices.scenario.num_rounds, devices.learner
        return Context(random, num_rounds, update.start, codec, data.loss, devices.num_honest, data)

    def aggregate(
        self, own: Tensor, context: Context, memory: Memory, adopt_from: float | None, inbox: Inbox
    ) -> Outcome:
        """The rule, behind the check for malformed messages."""
        well_formed = self.devices.learner.well_formed
        outcome = self.rule.run(own, inbox, context, memory, well_formed)
        if adopt_from is None:
            return outcome
        # One message is too few for most rules to judge; a member then trusts its head.
        trusted = inbox.valid & ((outcome.verdict >= adopt_from) | outcome.fallback[..., None])
        if self.rule.discard_malformed:
            trusted &= take(well_formed(inbox.pool), inbox.row)
        adopts, slot = trusted.max(-1, keepdim=True)
        model = torch.where(adopts, take(inbox.pool, inbox.row.gather(-1, slot)[..., 0]), own)
        return replace(outcome, model=model, verdict=trusted.to(own.dtype))

    def notes(
        self, memory: Memory, own: Tensor, inbox: Inbox, outcome: Outcome, random: Random
    ) -> Memory:
        """What each learner has written down about its senders, once it has heard them."""
        gap, num_messages = distances(own, inbox), memory["num_messages"] + 1
        newest_share = num_messages.clamp(max=_ACCEPTANCE_SPAN).reciprocal_()
        return {
            **memory,
            "heard_round": random.round[:, None, None],
            "age": inbox.age,
            "distance": (gap / (gap + own.norm(dim=-1, keepdim=True) + 1e-12)).nan_to_num(1),
            "verdict": outcome.verdict,
            "acceptance": memory["acceptance"].lerp(outcome.verdict.float(), newest_share),
            "num_messages": num_messages,
            **outcome.memory,
        }
