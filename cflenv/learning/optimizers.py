"""The learners that step as ``torch.optim`` does."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from cflenv.common.bounds import Count, Fraction, NonNegative, Positive
from cflenv.common.types import Batch, Update
from cflenv.learning.learners import Learner, TrainingContext

Moments = dict[str, Tensor]
Decay = Annotated[float, Field(ge=0, le=0.999999)]


class Optimizer(Learner):
    """Its moments stay on the device, and last through the episode."""

    learning_rate: Positive
    weight_decay: NonNegative = 0.0
    """This times the weights is added to the gradient."""
    schedule_rounds: Count | None = None
    """After every so many rounds, the learning rate is multiplied by ``schedule_factor``."""
    schedule_factor: Fraction = 0.1
    """See ``schedule_rounds``."""

    is_optimizer: ClassVar[bool] = True

    @abstractmethod
    def direction(self, gradient: Tensor, moments: Moments) -> tuple[Tensor, Moments]:
        """What a step goes against, and the new moments. At first there are none."""

    def plain_rate(self, rate: Tensor | float, change: Tensor, total: Tensor) -> Tensor | float:
        """The factor with which a round's ``total`` of gradients shows in its ``change``."""
        return rate

    def step(
        self, message: Tensor, batch: Batch, context: TrainingContext
    ) -> tuple[Tensor, Tensor]:
        """A plain step, which is also how someone who lacks the moments replays one."""
        gradient = context.objective.gradient(message, batch)
        if self.schedule_rounds:
            return message - self._rate(context) / self.batch_size * gradient.total, gradient.loss
        return gradient.descend(message, self.learning_rate / self.batch_size), gradient.loss

    def __call__(self, start: Tensor, batch: Batch, context: TrainingContext) -> Update:
        num_statistics = context.objective.architecture.num_statistics
        if context.noise is None or (self.is_plain and not (num_statistics or context.clipping)):
            return super().__call__(start, batch, context)
        rate, moments = self._rate(context), context.moments or {}
        weights, total, total_noise, losses = start, 0 * start, 0 * start, []
        for index, piece in enumerate(batch.split(batch.inputs.shape[-2] // self.local_steps)):
            objective, statistics = context.for_step(index).objective, None
            if context.clipping:
                noise = context.clipping.noise(index, start.shape[-1]) / self.batch_size
                mean = (
                    context.clipping.gradient(objective, weights, piece) / self.batch_size + noise
                )
                total_noise += noise
                losses.append(start.new_zeros(start.shape[:-1]))
            else:
                gradient = objective.gradient(weights, piece)
                mean, statistics = gradient.total / self.batch_size, gradient.statistics
                losses.append(gradient.loss)
            total += mean
            direction, moments = self.direction(mean.add(weights, alpha=self.weight_decay), moments)
            weights = weights - rate * direction
            if statistics is not None:
                weights[..., -num_statistics:] = statistics
        factor = self.plain_rate(rate, weights - start, total)
        return Update(
            start,
            batch,
            weights,
            torch.stack(losses).mean(0),
            noise=-factor * total_noise if context.clipping else None,
            carried=weights - start + factor * total,
            moments=moments,
        )

    @property
    def is_plain(self) -> bool:
        return False

    def _rate(self, context: TrainingContext) -> Tensor | float:
        if not self.schedule_rounds:
            return self.learning_rate
        return self.learning_rate * self.schedule_factor ** (context.round // self.schedule_rounds)


class Sgd(Optimizer):
    """Stochastic gradient descent."""

    learning_rate: Positive = 0.2
    """The factor on a batch's mean gradient."""
    momentum: Decay = 0.0
    """The share of the last step's direction that the next one keeps."""

    @property
    def is_plain(self) -> bool:
        return not (self.momentum or self.weight_decay)

    def direction(self, gradient: Tensor, moments: Moments) -> tuple[Tensor, Moments]:
        if not self.momentum:
            return gradient, {}
        velocity = gradient + self.momentum * moments.get("velocity", 0)
        return velocity, {"velocity": velocity}


class Adam(Optimizer):
    """Kingma and Ba's Adam."""

    learning_rate: Positive = 0.003
    """About the most that a step moves a weight."""
    betas: tuple[Decay, Decay] = (0.9, 0.999)
    """What a step keeps of the gradients' running mean, and of their squares'."""
    epsilon: Positive = 1e-8
    """It is added to the root of the latter."""

    def direction(self, gradient: Tensor, moments: Moments) -> tuple[Tensor, Moments]:
        (keep_first, keep_second), blank = self.betas, torch.zeros_like(gradient)
        count = moments.get("count", blank[..., :1]) + 1
        first = gradient.lerp(moments.get("first", blank), keep_first)
        second = gradient.square().lerp_(moments.get("second", blank), keep_second)
        deviation = (second / (1 - keep_second**count)).sqrt_().add_(self.epsilon)
        direction = (first / (1 - keep_first**count)).div_(deviation)
        return direction, {"count": count, "first": first, "second": second}

    def plain_rate(self, rate: Tensor | float, change: Tensor, total: Tensor) -> Tensor | float:
        lengths = (each.norm(dim=-1, keepdim=True) for each in (change, total))
        return torch.div(*lengths).nan_to_num(0, 0)
