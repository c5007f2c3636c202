"""How a device trains between two exchanges, and how its model becomes a message."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from cflenv.common.primitives import is_bounded
from cflenv.common.settings import Part
from cflenv.common.types import Batch, Update
from cflenv.learning import gaussian
from cflenv.learning.models import Spread
from cflenv.learning.objective import Objective


@dataclass(frozen=True)
class Lesson:
    """All that a local step depends on, besides the model and the batch."""

    objective: Objective
    round: Tensor  # from 0; broadcasts against the messages
    # (stream, n) -> standard normal draws [..., n]. None trains without sampling, as someone who
    # replays a step without knowing its draws must.
    noise: Callable[[str, int], Tensor] | None = None


class Learner(Part):
    """Local training. By default a message is the weights themselves."""

    batch_size: PositiveInt = 16
    """Samples per step, drawn with replacement from the device's own data."""
    local_steps: PositiveInt = 1
    """Steps per round."""

    @abstractmethod
    def step(self, message: Tensor, batch: Batch, lesson: Lesson) -> tuple[Tensor, Tensor]:
        """The message after one step, and the loss that the step saw."""

    @property
    def samples_per_step(self) -> int:
        return self.batch_size

    @property
    def samples_per_round(self) -> int:
        return self.samples_per_step * self.local_steps

    def __call__(self, start: Tensor, batch: Batch, lesson: Lesson) -> Update:
        """One round of training on ``samples_per_round`` samples."""
        message, losses = start, []
        for index, piece in enumerate(batch.split(self.samples_per_step)):
            message, loss = self.step(message, piece, _for_step(lesson, index))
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


def _for_step(lesson: Lesson, index: int) -> Lesson:
    noise = lesson.noise
    if noise is None:
        return lesson
    return Lesson(lesson.objective, lesson.round, lambda name, n: noise(f"{name}, step {index}", n))


class Sgd(Learner):
    """Plain stochastic gradient descent."""

    learning_rate: PositiveFloat = 0.2
    """The factor on a batch's mean gradient."""

    def step(self, message: Tensor, batch: Batch, lesson: Lesson) -> tuple[Tensor, Tensor]:
        slope = lesson.objective.slope(message, batch)
        return slope.descend(message, self.learning_rate / self.batch_size), slope.loss


class Bayes(Learner):
    """Mean-field Gaussian variational learning (Yang's eqs. 7 to 11).

    A step is one natural-gradient step on eq. 9 from the pooled prior, with gradients g taken at
    sampled weights: ``precision += c·Σg²``, then ``mean −= c·Σg / precision``.

    A message holds the natural parameters ``[ρ·mean, ρ − 1]``, where ρ is the precision in units of
    ``prior_precision``. Averaging messages is then the log-linear pool of eq. 10, both halves have
    the scale of the weights, and every rule guards precisions as it guards means.
    """

    prior_precision: PositiveFloat = 1000.0
    """Precision of every weight at the start."""
    likelihood_weight: PositiveFloat = 20.0
    """c: how many observations each sample counts for."""

    def step(self, message: Tensor, batch: Batch, lesson: Lesson) -> tuple[Tensor, Tensor]:
        mean, spread = gaussian.mean(message), None
        if lesson.noise:
            spread = Spread(gaussian.variance(message, self.prior_precision), lesson.noise)
        slope = lesson.objective.slope(mean, batch, spread=spread, squares=True)
        rate = self.likelihood_weight / self.prior_precision
        return gaussian.natural_step(message, slope, rate), slope.loss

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
