"""Online meta-learning: a model is trained as a start that one step can adapt to any task."""

from typing import Literal

import torch
from torch import Tensor

from cflenv.common.bounds import (
    NonNegative,
    Positive,
)
from cflenv.common.types import Batch
from cflenv.learning.learners import Learner, TrainingContext
from cflenv.learning.objective import Objective


class Meta(Learner):
    """The adapt and meta-adapt steps of Odeyomi's Algorithm 1; the rule is its robust combine.

    With two batches S and S′ of ``batch_size`` samples each, and ``α = β / (γ + t)`` in round
    t = 1, 2, ...: ``adapted = w − α′·∇f(w; S)``, then ``w −= α·∇f(adapted; S′)``. The loss that a
    device reports is that of the adapted model on S′.
    """

    beta: Positive = 60.0
    """β in the step size."""
    gamma: NonNegative = 100.0
    """γ in the step size: the number of rounds after which it has about halved."""
    adaptation_rate: NonNegative | Literal["scheduled"] = 0.05
    """α′. ``"scheduled"`` makes it α, as in Algorithm 1; a large α′ can derail a neural network."""
    hessian: bool = False
    """Whether the meta-gradient keeps the factor ``I − α′·∇²f(w; S)`` of eq. 14."""

    @property
    def samples_per_step(self) -> int:
        return 2 * self.batch_size

    def step(
        self, message: Tensor, batch: Batch, context: TrainingContext
    ) -> tuple[Tensor, Tensor]:
        objective = context.objective
        support, query = batch.split(self.batch_size)
        rate = self.beta / (self.gamma + 1 + context.round.to(message.dtype))
        adaptation_rate = rate if self.adaptation_rate == "scheduled" else self.adaptation_rate

        def adapt(weights: Tensor) -> Tensor:
            return adapted(objective, weights, support, adaptation_rate)

        if self.hessian:
            # A start that several batches share would get the sum of their products.
            shape = torch.broadcast_shapes(message.shape, (*support.inputs.shape[:-2], 1))
            weights, pull_back = torch.func.vjp(adapt, message.expand(shape))[:2]
            gradient = objective.gradient(weights, query)
            (total,) = pull_back(gradient.total)
        else:
            gradient = objective.gradient(adapt(message), query)
            total = gradient.total
        return message.addcmul(total, rate, value=-1 / self.batch_size), gradient.loss


def adapted(objective: Objective, weights: Tensor, batch: Batch, rate: Tensor | float) -> Tensor:
    """Odeyomi's U: the weights after one gradient step on a batch."""
    return weights - rate / batch.inputs.shape[-2] * objective.gradient(weights, batch).total
