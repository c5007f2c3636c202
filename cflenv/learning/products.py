"""Many small matrix products at once: one for each device."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cflenv import kernels
from cflenv.kernels.switch import Kernel


def affine(inputs: Tensor, layer: Tensor, *, square: bool = False) -> Tensor:
    """``inputs @ layer``, or with ``square`` the same of the inputs' squares.

    A last row of ``layer``, beyond the inputs' features, is a bias.
    """
    fan_in = inputs.shape[-1]
    if not 0 <= layer.shape[-2] - fan_in <= 1:
        raise ValueError(
            f"inputs of {fan_in} features do not fit a layer of {layer.shape[-2]} rows"
        )
    if kernels.products.affine.accepts(inputs, layer) and _fit_tiles(inputs, layer):
        shape = *layer.shape[:-2], inputs.shape[-2], layer.shape[-1]
        return kernels.products.affine.fill(
            shape, _matrices(inputs), layer.flatten(0, -4).numpy(), square
        )
    outputs = (inputs * inputs if square else inputs) @ layer[..., :fan_in, :]
    return outputs + layer[..., fan_in:, :] if layer.shape[-2] > fan_in else outputs


@dataclass(frozen=True)
class Factors:
    """The gradient of dense layers, unexpanded: a sample's is ``input ⊗ error``, then ``error``."""

    inputs: list[Tensor]  # per layer, [..., samples, inputs]
    errors: list[Tensor]  # per layer, [..., samples, outputs]
    bias: bool

    def expand(self, *, square: bool = False) -> Tensor:
        """Σg over the samples, or Σg², ``[..., weights]``."""
        pieces = []
        for inputs, errors in zip(self.inputs, self.errors, strict=True):
            if square:
                inputs, errors = inputs * inputs, errors * errors
            pieces += [(inputs.mT @ errors).flatten(-2), *([errors.sum(-2)] if self.bias else [])]
        return torch.cat(pieces, -1)

    def clipped(self, norm: float) -> Factors:
        """No sample's gradient is longer than ``norm``. One that is not finite becomes 0."""
        pairs = zip(self.inputs, self.errors, strict=True)
        squares = [(x.square().sum(-1) + self.bias) * e.square().sum(-1) for x, e in pairs]
        factor = (norm * torch.stack(squares).sum(0).rsqrt()).clamp(max=1)[..., None]
        errors = [(each * factor).nan_to_num(0, 0, 0) for each in self.errors]
        return Factors([each.nan_to_num(0, 0, 0) for each in self.inputs], errors, self.bias)

    def for_kernel(self, kernel: Kernel, message: Tensor) -> tuple[Any, Any] | None:
        """Inputs and errors as arrays, if ``kernel`` can update ``message`` with them."""
        pairs = zip(self.inputs, self.errors, strict=True)
        fits = message.dtype == torch.float32 and all(_fit_tiles(*pair) for pair in pairs)
        fits = fits and message.shape[:-1] == self.inputs[0].shape[:-2] == self.errors[0].shape[:-2]
        if not (fits and kernel.accepts(message, *self.inputs, *self.errors)):
            return None
        return tuple(map(_matrices, self.inputs)), tuple(map(_matrices, self.errors))

    def added_to(self, weights: Tensor, scale: float) -> Tensor:
        """``weights + scale · Σg``."""
        if arrays := self.for_kernel(kernels.products.gradient_step, weights):
            inputs = weights.flatten(0, -2), *arrays, self.bias, scale
            return kernels.products.gradient_step.fill(weights.shape, *inputs)
        return weights.add(self.expand(), alpha=scale)


def _matrices(values: Tensor) -> Any:
    return values.contiguous().numpy().reshape(-1, *values.shape[-2:])


def _fit_tiles(left: Tensor, right: Tensor) -> bool:
    """Matrices per device on the right; on the left one for each, for each device, or for all."""
    return (
        right.dim() >= 4
        and left.shape[:-2] in (right.shape[:-2], (*right.shape[:-3], 1), ())
        and left.dtype == right.dtype == torch.float32
        and right.stride(-1) == 1
    )
