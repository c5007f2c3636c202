"""What an aggregation rule is given, and what devices note about their senders."""

import torch
from torch import Tensor

from cflenv.aggregation.rule import Context, Memory
from cflenv.common.neighbor_table import NeighborTable
from cflenv.common.primitives import distances
from cflenv.common.randomness import Random
from cflenv.common.tensors import Tree
from cflenv.common.types import Inbox, Outcome, Update
from cflenv.simulation.devices import Devices
from cflenv.simulation.local_data import DrawnLocalData

# A device remembers this many times as many neighbors as it can hear at once.
_TABLE_DEPTH = 5
# About how many of a sender's messages the running mean of its verdicts covers.
_ACCEPTANCE_SPAN = 10


class Receivers:
    """Serves a scenario's aggregation rule for the learners."""

    def __init__(self, devices: Devices, num_slots: int) -> None:
        self.devices = devices
        self.rule = devices.scenario.aggregation
        self.rule.check(devices.num_values)
        self._size = devices.scenario.network.num_devices, _TABLE_DEPTH * num_slots

    def blank_table(self, models: Tensor) -> NeighborTable:
        strangers = dict.fromkeys(("age", "distance", "verdict", "acceptance", "num_messages"), 0.0)
        return NeighborTable.blank(models, *self._size, strangers | self.rule.remembers)

    def context(self, update: Update, device_data: Tree, random: Random) -> Context:
        devices = self.devices
        data = DrawnLocalData(devices, device_data, random, "screening")
        num_rounds, codec = devices.scenario.num_rounds, devices.learner
        sizes = self._reported_sizes(device_data, random) if self.rule.reads_sizes else None
        return Context(
            random, num_rounds, update.start, codec, data.loss, devices.num_honest, data, sizes
        )

    def _reported_sizes(self, device_data: Tree, random: Random) -> Tensor:
        devices, attack = self.devices, self.devices.scenario.attack
        rows = torch.arange(devices.scenario.network.num_devices, device=random.key.device)
        lies = (rows >= devices.num_honest) & attack.active(random.round)[:, None]
        held = devices.task.num_samples(device_data)
        return torch.where(lies, attack.reported_samples, 1.0) * (1 if held is None else held)

    def weights(self, chosen: Tensor | None, neighbor: Tensor, sender: Tensor) -> Tensor | None:
        """From a weight for each ``neighbor`` to one for each ``sender``; 1 for any other."""
        if chosen is None:
            return None
        learners = slice(self.devices.num_learners)
        same = sender[:, learners, :, None] == neighbor[:, learners, None]
        return torch.where(same, chosen[:, learners, None], 1).amin(-1)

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
