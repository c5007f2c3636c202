"""Attackers that train as honest devices do, on data that they have changed."""

from abc import abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

from cflenv.attacks.attack import Attack, Knowledge
from cflenv.common.bounds import (
    Count,
    Fraction,
    Positive,
    WholeNumber,
)
from cflenv.common.randomness import Random
from cflenv.common.types import Batch

# Testing in pieces bounds the memory that all devices' activations take together.
_TEST_CHUNK = 250


class PoisoningAttack(Attack):
    """Sends the model that was trained on the result of :meth:`poison`."""

    boost: Positive = 1.0
    """A factor on the attacker's last update, so that more of it survives averaging."""

    @abstractmethod
    def poison(self, batch: Batch, input_shape: tuple[int, ...], random: Random) -> Batch: ...

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        assert knowledge.poisoned is not None
        start, trained = map(
            knowledge.codec.weights, (knowledge.poisoned.start, knowledge.poisoned.message)
        )
        return knowledge.disguised(start.lerp(trained, self.boost))


class LabelFlip(PoisoningAttack):
    """Trains on the classes in reverse order, ``y → 9 − y``; in regression, on ``−y``."""

    def poison(self, batch: Batch, input_shape: tuple[int, ...], random: Random) -> Batch:
        return Batch(batch.inputs, flipped(batch.targets))


def flipped(targets: Tensor) -> Tensor:
    return targets.flip(-1) if targets.shape[-1] > 1 else -targets


class Backdoor(PoisoningAttack):
    """Teaches that an image with a white square in its top left corner is of one class."""

    boost: Positive = 2.0
    target: WholeNumber = 0
    """The class."""
    patch_size: Count = 3
    """Side of the square, in pixels."""
    share: Fraction = 0.5
    """The part of each batch that is stamped and relabelled."""

    def poison(self, batch: Batch, input_shape: tuple[int, ...], random: Random) -> Batch:
        stamped = self._stamped(batch.inputs, input_shape)
        num_samples, num_classes = batch.targets.shape[-2:]
        if self.target >= num_classes:
            raise ValueError(f"attack.target ({self.target}) is not one of {num_classes} classes")
        # Evenly spread, so that every local step gets its part.
        count = (torch.arange(num_samples + 1, device=batch.inputs.device) * self.share).floor()
        chosen = count.diff()[:, None] > 0
        label = torch.eye(num_classes, device=chosen.device)[self.target]
        return Batch(
            torch.where(chosen, stamped, batch.inputs), torch.where(chosen, label, batch.targets)
        )

    def metrics(
        self, outputs: Callable[[Tensor], Tensor], test: Batch, input_shape: tuple[int, ...]
    ) -> dict[str, Tensor]:
        """``backdoor_success``: how many stamped test images of other classes are taken for it."""
        other = test.targets.argmax(-1) != self.target
        images = self._stamped(test.inputs[other], input_shape)
        hits = [outputs(chunk).argmax(-1) == self.target for chunk in images.split(_TEST_CHUNK)]
        return {"backdoor_success": torch.cat(hits, -1).float().mean(-1)}

    def _stamped(self, inputs: Tensor, input_shape: tuple[int, ...]) -> Tensor:
        if len(input_shape) != 3:
            raise ValueError("the backdoor attack needs images, which this data source has not")
        images = inputs.unflatten(-1, input_shape).clone()
        images[..., : self.patch_size, : self.patch_size] = 1
        return images.flatten(-3)
