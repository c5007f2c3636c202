"""What the parts hand to one another."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from cflenv.common.tensors import take


@dataclass(frozen=True)
class Batch:
    """Samples, per device or common to all. Class labels are one-hot."""

    inputs: Tensor  # [..., samples, features]
    targets: Tensor  # [..., samples, outputs]

    def split(self, size: int) -> list[Batch]:
        if size >= self.inputs.shape[-2]:
            return [self]
        pairs = zip(self.inputs.split(size, -2), self.targets.split(size, -2), strict=True)
        return [Batch(inputs, targets) for inputs, targets in pairs]


@dataclass(frozen=True)
class Update:
    """The record of one round of local training."""

    start: Tensor  # [networks, devices, values], the model before training, encoded as a message
    batch: Batch  # every sample that the round used
    message: Tensor  # [networks, devices, values], the model after training
    loss: Tensor  # [networks, devices], the training loss
    noise: Tensor | None = None  # like the message: the part of it that is privacy noise
    # Likewise the part of its change that is not a plain step on the batch's gradients.
    carried: Tensor | None = None
    moments: dict[str, Tensor] | None = None  # what the optimizer keeps for the next round


@dataclass(frozen=True)
class Inbox:
    """The messages that devices received, by reference. A sender fills at most one slot.

    An invalid slot still points at some row, which may hold NaN. Select with ``valid``; never
    multiply by it.
    """

    pool: Tensor  # [networks, rows, values]
    row: Tensor  # [networks, devices, slots], where in the pool each message is
    sender: Tensor  # [networks, devices, slots], the device that sent it
    age: Tensor  # [networks, devices, slots], rounds since it was sent
    valid: Tensor  # [networks, devices, slots]

    def messages(self) -> Tensor:
        """A copy of every message, ``[networks, devices, slots, values]``, with 0 where invalid."""
        return torch.where(self.valid[..., None], take(self.pool, self.row), 0)

    def only(self, keep: Tensor) -> Inbox:
        return replace(self, valid=self.valid & keep)

    def of(self, devices: slice) -> Inbox:
        slots = (self.row, self.sender, self.age, self.valid)
        return Inbox(self.pool, *(each[:, devices] for each in slots))


@dataclass(frozen=True)
class Outcome:
    """What an aggregation rule made of each device's inbox."""

    model: Tensor  # [networks, devices, values], encoded as a message
    verdict: Tensor  # [networks, devices, slots], from 0 (ignored) to 1 (fully accepted)
    fallback: Tensor  # [networks, devices], true where the rule had too few messages to work
    memory: dict[str, Tensor]  # [networks, devices, slots] each, the rule's notes on the senders


AfterRule = Callable[[Tensor, Inbox, Outcome], Outcome]
"""Revises a rule's outcome, given the devices' own messages and those that the rule saw."""


@dataclass(frozen=True)
class Exchange:
    """The log of one phase of a round."""

    own: Tensor  # [networks, learners, values], what each learner held, and if honest sent
    inbox: Inbox  # of all devices, the Byzantine ones included
    received: Inbox  # of the learners, with the messages that attackers tailored to them
    outcome: Outcome  # of the learners


class Codec(Protocol):
    """How a learner's messages hold its model's weights."""

    def weights(self, message: Tensor) -> Tensor: ...

    def with_weights(self, message: Tensor, weights: Tensor) -> Tensor: ...


class LocalData(Protocol):
    """A batch of each device's own data, in which the classes that it has are equally common."""

    @property
    def targets(self) -> Tensor:
        """``[networks, devices, samples, outputs]``; class labels are one-hot."""

    def outputs(self, weights: Tensor) -> Tensor:
        """``[networks, devices, candidates, weights]`` to ``[..., samples, outputs]``."""

    def loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The gradient of each sample's loss with respect to its outputs."""

    def gradient(self, weights: Tensor, output_gradient: Callable[[Tensor], Tensor]) -> Tensor:
        """Carries a gradient in the outputs back to ``weights [networks, devices, n]``."""
