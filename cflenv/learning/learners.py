"""How a device trains between two exchanges, and how its model becomes a message."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from cflenv.common.bounds import (
    Count,
    Positive,
)
from cflenv.common.primitives import is_bounded
from cflenv.common.settings import Part
from cflenv.common.types import Batch, Update
from cflenv.learning import gaussian
from cflenv.learning.clipping import Clipping
from cflenv.learning.models import WeightSpread
from cflenv.learning.objective import Objective


@dataclass(frozen=True)
class TrainingContext:
    """All that a local step depends on, besides the model and the batch."""

    objective: Objective
    round: Tensor  # from 0; broadcasts against the messages
    # (stream, n) -> standard normal draws [..., n]. None trains without sampling, as someone who
    # replays a step without knowing its draws must.
    noise: Callable[[str, int], Tensor] | None = None
    moments: dict[str, Tensor] | None = None  # what the optimizer kept from the last round
    clipping: Clipping | None = None

    def for_step(self, index: int) -> TrainingContext:
        """With draws of that step's own, for the learner and for the model's dropout."""
        if (of_round := self.noise) is None:
            return self

        def noise(stream: str, count: int) -> Tensor:
            return of_round(f"{stream}, step {index}", count)

        return replace(self, objective=self.objective.with_dropout(noise), noise=noise)


class Learner(Part):
    """Local training. By default a message is the weights themselves."""

    batch_size: Count = 16
    """Samples per step, drawn with replacement from the device's own data."""
    local_steps: Annotated[int, Field(gt=0, le=10_000)] = 1
    """Steps per round."""

    is_optimizer: ClassVar[bool] = False
    """Whether it moves batch norm's statistics, and can clip each sample's gradient."""

    @abstractmethod
    def step(
        self, message: Tensor, batch: Batch, context: TrainingContext
    ) -> tuple[Tensor, Tensor]:
        """The message after one step, and the loss that the step saw."""

    @property
    def samples_per_step(self) -> int:
        return self.batch_size

    @property
    def samples_per_round(self) -> int:
        return self.samples_per_step * self.local_steps

    @property
    def precision_rate(self) -> float | None:
        """What a sample adds to a precision per squared gradient, if messages hold precisions."""
        return None

    def __call__(self, start: Tensor, batch: Batch, context: TrainingContext) -> Update:
        """One round of training on ``samples_per_round`` samples."""
        message, losses = start, []
        for index, piece in enumerate(batch.split(self.samples_per_step)):
            message, loss = self.step(message, piece, context.for_step(index))
            losses.append(loss)
        return Update(start, batch, message, torch.stack(losses).mean(0))

    def encode(self, weights: Tensor) -> Tensor:
        """The message of an untrained model."""
        return weights

    def num_values(self, num_weights: int) -> int:
        """The length of a message. Finding it allocates nothing, so any model can be sized."""
        return self.encode(torch.zeros(()).expand(0, num_weights)).shape[-1]

    def weights(self, message: Tensor) -> Tensor:
        return message

    def with_weights(self, message: Tensor, weights: Tensor) -> Tensor:
        """A message like ``message`` that holds other weights."""
        return weights

    def well_formed(self, messages: Tensor) -> Tensor:
        """Which messages an honest device could have sent."""
        return is_bounded(messages)


class Bayes(Learner):
    """Mean-field Gaussian variational learning (Yang's eqs. 7 to 11).

    A step is one natural-gradient step on eq. 9 from the pooled prior, with gradients g taken at
    sampled weights: ``precision += c·Σg²``, then ``mean −= c·Σg / precision``.

    A message holds the natural parameters ``[ρ·mean, ρ − 1]``, where ρ is the precision in units of
    ``prior_precision``. Averaging messages is then the log-linear pool of eq. 10, both halves have
    the scale of the weights, and every rule guards precisions as it guards means.
    """

    prior_precision: Positive = 1000.0
    """Precision of every weight at the start."""
    likelihood_weight: Positive = 20.0
    """c: how many observations each sample counts for."""

    def step(
        self, message: Tensor, batch: Batch, context: TrainingContext
    ) -> tuple[Tensor, Tensor]:
        mean, spread = gaussian.mean(message), None
        if context.noise:
            spread = WeightSpread(gaussian.variance(message, self.prior_precision), context.noise)
        gradient = context.objective.gradient(mean, batch, spread=spread, squares=True)
        return gaussian.natural_step(message, gradient, self.precision_rate), gradient.loss

    @property
    def precision_rate(self) -> float:
        return self.likelihood_weight / self.prior_precision

    def encode(self, weights: Tensor) -> Tensor:
        return torch.cat([weights, torch.zeros_like(weights)], -1)

    def weights(self, message: Tensor) -> Tensor:
        return gaussian.mean(message)

    def precision(self, message: Tensor) -> Tensor:
        return (message.chunk(2, -1)[1] + 1) * self.prior_precision

    def with_weights(self, message: Tensor, weights: Tensor) -> Tensor:
        return gaussian.with_mean(message, weights)

    def well_formed(self, messages: Tensor) -> Tensor:
        return gaussian.well_formed(messages)
