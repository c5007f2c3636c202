"""A model and a loss, put together."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from torch import Tensor

from cflenv.common.types import Batch
from cflenv.learning.models import Architecture, FactoredGradient, Gradient, Noise, WeightSpread
from cflenv.learning.products import Factors


class Loss(ABC):
    """How a model's outputs are scored against their targets."""

    ridge: float = 0.0
    """λ in the penalty ``λ/2 · ‖w‖²`` that the loss includes."""

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The loss of each sample, ``[..., samples]``."""

    @abstractmethod
    def loss_gradient(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The gradient of each sample's loss with respect to its outputs."""


@dataclass(frozen=True)
class LossGradient:
    """A batch's mean loss, and sums over its samples' gradients, ``[..., weights]``."""

    loss: Tensor
    sums: Gradient | FactoredGradient

    @property
    def total(self) -> Tensor:
        """Σg."""
        return self.sums.total

    @property
    def squares(self) -> Tensor:
        """Σg², without the ridge term. It must have been asked for."""
        squares = self.sums.squares
        assert squares is not None
        return squares

    @property
    def factors(self) -> Factors | None:
        return self.sums.factors if isinstance(self.sums, FactoredGradient) else None

    @property
    def statistics(self) -> Tensor | None:
        return self.sums.statistics

    def descend(self, weights: Tensor, rate: float) -> Tensor:
        """``weights − rate · Σg``."""
        if self.factors:
            return self.factors.added_to(weights, -rate)
        return weights.add(self.total, alpha=-rate)


@dataclass(frozen=True)
class Objective:
    """Yang's F: the mean loss of flat weights ``[..., weights]`` on a batch."""

    architecture: Architecture
    criterion: Loss

    def with_dropout(self, noise: Noise) -> Objective:
        return Objective(self.architecture.with_dropout(noise), self.criterion)

    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        return self.architecture.outputs(weights, inputs)

    def loss(self, weights: Tensor, batch: Batch) -> Tensor:
        return self._mean_loss(weights, self.outputs(weights, batch.inputs), batch)

    def gradient(
        self,
        weights: Tensor,
        batch: Batch,
        *,
        spread: WeightSpread | None = None,
        squares: bool = False,
    ) -> LossGradient:
        gradient = self.architecture.gradient(
            weights,
            batch.inputs,
            lambda outputs: self.criterion.loss_gradient(outputs, batch.targets),
            spread=spread,
            squares=squares,
        )
        if self.criterion.ridge:
            total = gradient.total.add(weights, alpha=self.criterion.ridge * batch.inputs.shape[-2])
            squared = gradient.squares if squares else None
            gradient = Gradient(gradient.outputs, total, squared, gradient.statistics)
        return LossGradient(self._mean_loss(weights, gradient.outputs, batch), gradient)

    def _mean_loss(self, weights: Tensor, outputs: Tensor, batch: Batch) -> Tensor:
        loss = self.criterion.losses(outputs, batch.targets).mean(-1)
        return (
            loss + self.criterion.ridge / 2 * weights.square().sum(-1)
            if self.criterion.ridge
            else loss
        )
