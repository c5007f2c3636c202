"""The models that devices train. Weights are flat vectors, with any leading axes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated

from pydantic import Field
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.learning.products import Factors, affine

Noise = Callable[[str, int], Tensor]
"""From a stream and n to standard normal draws ``[networks, devices, n]``."""


@dataclass(frozen=True)
class WeightSpread:
    """Gaussian uncertainty about the weights, for a pass that samples them."""

    variance: Tensor  # like the weights
    noise: Noise


@dataclass(frozen=True)
class Gradient:
    outputs: Tensor  # [..., samples, outputs]
    total: Tensor  # [..., weights], Σg over the samples
    squares: Tensor | None  # [..., weights], Σg² over the samples, if asked for
    statistics: Tensor | None = None  # batch norm's, once this batch has moved them


@dataclass(frozen=True)
class FactoredGradient:
    """A gradient whose sums, which are as large as the model, are only made if they are read."""

    outputs: Tensor
    factors: Factors
    statistics: None = None

    @property
    def total(self) -> Tensor:
        return self.factors.expand()

    @property
    def squares(self) -> Tensor:
        return self.factors.expand(square=True)


class Architecture(ABC):
    """A model that has been sized for its data."""

    num_weights: int
    num_statistics: int = 0
    """So many of the weights, the last, are batch norm's running means and variances."""
    num_private: int = 0
    """So many of the weights, the last, never leave a device."""

    @property
    def num_multiplications(self) -> int:
        """In one sample's forward pass."""
        return self.num_weights

    @abstractmethod
    def initial(self, random: Random) -> Tensor:
        """Each network's public initial weights, ``[networks, weights]``."""

    @abstractmethod
    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """``[..., weights]`` and ``[..., samples, features]`` to ``[..., samples, outputs]``."""

    @abstractmethod
    def gradient(
        self,
        weights: Tensor,
        inputs: Tensor,
        loss_gradient: Callable[[Tensor], Tensor],
        *,
        spread: WeightSpread | None = None,
        squares: bool = False,
    ) -> Gradient | FactoredGradient:
        """Sums of per-sample gradients. Autograd can differentiate them again."""

    def clipped_sum(
        self,
        weights: Tensor,
        inputs: Tensor,
        loss_gradient: Callable[[Tensor], Tensor],
        norm: float,
    ) -> Tensor:
        """Σg over the samples, with each g clipped to ``norm``."""
        each = self.gradient(
            weights[..., None, :],
            inputs[..., None, :],
            lambda outputs: loss_gradient(outputs.squeeze(-2))[..., None, :],
        ).total.nan_to_num(0, 0, 0)
        return (each * (norm / each.norm(dim=-1, keepdim=True)).clamp(max=1)).sum(-2)

    def with_dropout(self, noise: Noise) -> Architecture:
        """The same, but that :meth:`gradient` drops units by these draws."""
        return self

    def dense_layers(self, weights: Tensor) -> list[Tensor] | None:
        """Views ``[inputs + 1, units]`` of the weights, if all layers are dense with biases."""
        return None

    def num_working_values(self, num_passed: int, num_gradients: int) -> int:
        """About what so many samples' activations and gradients take, to estimate memory."""
        return num_gradients * self.num_weights


class Model(Part):
    """The settings of an architecture."""

    @abstractmethod
    def build_for(self, input_shape: tuple[int, ...], num_outputs: int) -> Architecture: ...


class Linear(Model):
    """One dense layer: softmax regression on images."""

    bias: bool = True
    """Whether each output has a constant term."""

    def build_for(self, input_shape: tuple[int, ...], num_outputs: int) -> Dense:
        return Dense((math.prod(input_shape), num_outputs), self.bias)


class Mlp(Model):
    """Dense layers with ReLU between them."""

    hidden: Annotated[tuple[Annotated[int, Field(gt=0, le=100_000)], ...], Field(max_length=32)] = (
        16,
    )
    """Width of each hidden layer."""

    def build_for(self, input_shape: tuple[int, ...], num_outputs: int) -> Dense:
        return Dense((math.prod(input_shape), *self.hidden, num_outputs), bias=True)


class Dense(Architecture):
    """Each layer is stored as its ``[inputs, outputs]`` matrix, then its bias.

    The backward pass is written out because Σg² is then one more matrix product, where autograd
    would build every sample's gradient.
    """

    def __init__(self, widths: tuple[int, ...], bias: bool) -> None:
        self.shapes = list(pairwise(widths))
        self.bias = bias
        self._sizes = [(fan_in + bias) * fan_out for fan_in, fan_out in self.shapes]
        self.num_weights = sum(self._sizes)

    def layers(self, weights: Tensor) -> list[Tensor]:
        """Views ``[..., inputs + bias, outputs]``; the last row is the bias."""
        pieces = zip(weights.split_with_sizes(self._sizes, -1), self.shapes, strict=True)
        return [piece.view(*piece.shape[:-1], -1, fan_out) for piece, (_, fan_out) in pieces]

    def dense_layers(self, weights: Tensor) -> list[Tensor] | None:
        return self.layers(weights) if self.bias else None

    def num_working_values(self, num_passed: int, num_gradients: int) -> int:
        return num_passed * sum(fan_out for _, fan_out in self.shapes)

    def initial(self, random: Random) -> Tensor:
        """He's uniform initialization, with zero biases."""
        weights = 2 * random.uniform("initial model", self.num_weights) - 1
        for layer, (fan_in, _) in zip(self.layers(weights), self.shapes, strict=True):
            layer[:, :fan_in] *= math.sqrt(6 / fan_in)
            layer[:, fan_in:] = 0
        return weights

    def outputs(self, weights: Tensor, inputs: Tensor) -> Tensor:
        *hidden, last = self.layers(weights)
        for layer in hidden:
            inputs = affine(inputs, layer).relu_()
        return affine(inputs, last)

    def gradient(
        self,
        weights: Tensor,
        inputs: Tensor,
        loss_gradient: Callable[[Tensor], Tensor],
        *,
        spread: WeightSpread | None = None,
        squares: bool = False,
    ) -> FactoredGradient:
        """With a ``spread``, every sample sees its own draw of the weights.

        The draw is made on each layer's outputs, which have the same distribution and are far
        fewer (the local reparameterization).
        """
        layers = self.layers(weights)
        variances = self.layers(spread.variance) if spread else []
        signals, slopes = [], []
        outputs = inputs
        for depth, layer in enumerate(layers):
            signal = outputs.relu() if depth else outputs
            signals.append(signal)
            outputs = affine(signal, layer)
            if spread:
                deviation = affine(signal, variances[depth], square=True).clamp(min=1e-20).sqrt()
                noise = spread.noise(f"layer {depth}", outputs.shape[-2:].numel()).view_as(outputs)
                outputs = outputs.addcmul(deviation, noise)
                slopes.append(noise / deviation)

        errors = [loss_gradient(outputs).contiguous()]
        for depth in range(len(layers) - 1, 0, -1):
            signal, fan_in = signals[depth], self.shapes[depth][0]
            below = errors[0] @ layers[depth][..., :fan_in, :].mT
            if spread:
                through_noise = (errors[0] * slopes[depth]) @ variances[depth][..., :fan_in, :].mT
                below = below.addcmul(signal, through_noise)
            errors.insert(0, below * signal.sign())
        return FactoredGradient(outputs, Factors(signals, errors, self.bias))

    def clipped_sum(
        self,
        weights: Tensor,
        inputs: Tensor,
        loss_gradient: Callable[[Tensor], Tensor],
        norm: float,
    ) -> Tensor:
        return self.gradient(weights, inputs, loss_gradient).factors.clipped(norm).expand()
