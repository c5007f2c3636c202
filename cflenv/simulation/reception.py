"""What a receiver makes of messages that hold less than a whole model."""

from dataclasses import replace

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.tensors import pair_key
from cflenv.common.types import Inbox, Outcome
from cflenv.simulation.devices import Devices


class Reception:
    """Serves a scenario's compression, and keeps local statistics on their devices.

    Attackers' messages take the same way as any other.
    """

    def __init__(self, devices: Devices, least_message: Tensor) -> None:
        self.devices, self.compression = devices, devices.scenario.compression
        self.least_message = least_message
        self.num_private = devices.objective.architecture.num_private
        self.num_sent, self.num_parts = devices.num_sent, devices.num_values // devices.num_weights

    def first_replicas(self, initial: Tensor) -> Tensor | None:
        """``[networks, receivers, senders, values]``; all know the initial model."""
        if not self.compression.keeps_replicas:
            return None
        shape = self.devices.num_learners, self.devices.scenario.network.num_devices
        return initial[:, None, None, : self.num_sent].repeat(1, *shape, 1)

    def decoded(
        self, inbox: Inbox, own: Tensor, replicas: Tensor | None, random: Random, *, keep: bool
    ) -> Inbox:
        """Whole models. With ``keep``, the replicas take the messages in, in place."""
        if replicas is None and not self.num_private:
            return inbox
        links = network, receiver, _ = inbox.valid.nonzero(as_tuple=True)
        sender, models = inbox.sender[links], own[network, receiver]
        told = inbox.pool[network, inbox.row[links], : self.num_sent]
        if replicas is not None:
            by_part = -1, (self.num_parts, self.num_sent // self.num_parts)
            known = replicas[network, receiver, sender].unflatten(*by_part)

            def draws() -> Tensor:
                weight = torch.arange(known.shape[-1], device=known.device)
                counters = (pair_key(sender, receiver) * len(weight))[:, None] + weight
                per_link = Random(random.key[network], random.round[network])
                return per_link.uniform_at("sparse weights", counters)

            update, covered = self.compression(told.unflatten(*by_part) - known, draws)
            known += update
            if keep:
                replicas[network, receiver, sender] = known.flatten(1)
            told = known.where(covered, models[:, : self.num_sent].unflatten(*by_part)).flatten(1)
        models[:, : self.num_sent] = told
        # Row 0 stands in for the empty slots.
        row = inbox.valid.flatten(1).cumsum(1).view_as(inbox.valid) * inbox.valid
        pool = own.new_zeros(len(own), int(row.max()) + 1, own.shape[-1])
        pool[network, row[links]] = models.maximum(self.least_message)
        return replace(inbox, pool=pool, row=row)

    def with_own_statistics(self, outcome: Outcome, own: Tensor) -> Outcome:
        if not self.num_private:
            return outcome
        parts = outcome.model[..., : self.num_sent], own[..., self.num_sent :]
        return replace(outcome, model=torch.cat(parts, -1))
