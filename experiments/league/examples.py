"""Messages that honest devices judged, with the truth about them, and fitting the network to it."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from cflenv.aggregation.learned import INPUTS, OUTPUTS
from cflenv.common.perceptron import Perceptron
from cflenv.common.types import Exchange
from cflenv.envs.batched import BatchedEnv
from cflenv.simulation import Simulation, State

_WIDTHS = len(INPUTS), 64, 32, len(OUTPUTS)
# Successive rounds are much alike, but for the first, in which a device knows least.
_SHARE_KEPT, _EARLY_ROUNDS = 0.12, 2
# Cues are mostly far inside their bounds, so the first layer's weights are larger by this factor.
_INPUT_GAIN = 3.0
_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 1024, 3e-3, 0.01
# Keeps the network from resting on fine differences, which other data would not show.
_INPUT_NOISE = 0.02


class Notebook:
    """Watches environments. A row holds the network's inputs, honesty as 0 or 1, and a weight."""

    def __init__(self, generator: np.random.Generator) -> None:
        self.generator = generator
        self._rows: list[Tensor] = []

    def watch(self, env: BatchedEnv) -> None:
        (group,), (evidence,) = env.groups.members, env.evidence_by_group
        early_share = _EARLY_ROUNDS / (int(evidence.random.round[0]) + 1)
        if self.generator.random() < max(early_share, _SHARE_KEPT):
            moved = evidence.update.message - evidence.update.start
            unit = moved[:, : env.num_honest].norm(dim=-1).mean(1)
            self._rows.append(_examples(group.simulation, group.state, evidence.exchanges[0], unit))

    def examples(self) -> Tensor:
        rows = torch.cat([torch.empty(0, len(INPUTS) + 2), *self._rows])
        return rows[rows[:, -1] > 0.01].half()


def _examples(simulation: Simulation, state: State, exchange: Exchange, unit: Tensor) -> Tensor:
    """A forged message counts by how far it is from the one that its sender would honestly send.

    To call a nearly honest one hostile would only teach the network to doubt honest ones.
    """
    devices, inbox = simulation.devices, exchange.received
    network, receiver, slot = inbox.valid[:, : devices.num_honest].nonzero().unbind(1)
    sender, message = inbox.sender[network, receiver, slot], inbox.row[network, receiver, slot]
    hostile = (sender >= devices.num_honest) & simulation.adversary.attack.active(
        state.random.round - 1
    )[network]
    forged, weight = inbox.pool[network[hostile], message[hostile]], torch.ones(len(sender))
    departure = torch.ones(len(forged))
    if simulation.adversary.trains:
        benign = exchange.own[network[hostile], sender[hostile]]
        departure = (forged - benign).norm(dim=-1) / unit[network[hostile]]
    # A malformed message never reached the rule.
    weight[hostile] = torch.where(
        devices.learner.well_formed(forged), departure.clamp(max=1) ** 2, 0
    )
    inputs = torch.stack([exchange.outcome.memory[name] for name in INPUTS], -1)
    return torch.column_stack([inputs[network, receiver, slot], ~hostile, weight])


def untrained(generator: torch.Generator) -> Perceptron:
    """It trusts every message."""
    layers = [torch.randn(m + 1, n, generator=generator) / m**0.5 for m, n in pairwise(_WIDTHS)]
    layers[0] *= _INPUT_GAIN
    layers[-1][:-1], layers[-1][-1] = 0, 2
    return Perceptron(tuple(layers))


def fitted(
    network: Perceptron, seasons: Sequence[Tensor], num_steps: int, generator: torch.Generator
) -> tuple[Perceptron, float]:
    """The network after more training, and its last losses' mean. Later seasons count for more."""
    examples = torch.cat(list(seasons))
    first, *others = layers = [layer.clone().requires_grad_() for layer in network.layers]
    groups: list[dict[str, Any]] = [
        {"params": [first], "lr": _INPUT_GAIN * _LEARNING_RATE},
        {"params": others},
    ]
    optimizer = torch.optim.AdamW(groups, _LEARNING_RATE, weight_decay=_WEIGHT_DECAY)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, num_steps)
    student, losses = Perceptron(tuple(layers)), []
    for _ in range(num_steps):
        places = torch.rand(_BATCH_SIZE, generator=generator).double() ** (2 / 3) * len(examples)
        batch = examples[places.long()].float()
        inputs, honest, weight = batch[:, :-2], batch[:, -2], batch[:, -1]
        inputs = inputs + _INPUT_NOISE * torch.randn(inputs.shape, generator=generator)
        loss = binary_cross_entropy_with_logits(student(inputs)[:, 0], honest, weight)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
    return Perceptron(tuple(layer.detach() for layer in layers)), float(np.mean(losses[-50:]))
