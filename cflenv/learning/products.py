"""Many small matrix products at once: one for each device.

BLAS libraries spend much of such a product packing its operands, and some leave AVX-512 unused.
On CPUs that have it, register-tiled kernels stand in for the torch forms.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.common.kernels import Span, compilable, filled, kernel
from cflenv.common.prefetch import prefetch
from cflenv.learning.tile import LANES, ROWS, tile

_HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() == "AVX512"


def affine(inputs: Tensor, layer: Tensor, *, square: bool = False) -> Tensor:
    """``inputs @ layer``, or with ``square`` the same of the inputs' squares.

    A last row of ``layer``, beyond the inputs' features, is a bias.
    """
    fan_in = inputs.shape[-1]
    if not 0 <= layer.shape[-2] - fan_in <= 1:
        raise ValueError(
            f"inputs of {fan_in} features do not fit a layer of {layer.shape[-2]} rows"
        )
    if _suits_kernel(inputs, layer):
        left = inputs.contiguous().numpy().reshape(-1, *inputs.shape[-2:])
        num_samples, fan_out = left.shape[1], layer.shape[-1]
        right, shape = layer.flatten(0, -4).numpy(), (*layer.shape[:-2], num_samples * fan_out)
        outputs = filled(_affine, shape, left, right, square, effort=fan_in // ROWS)
        return outputs.view(*shape[:-1], num_samples, fan_out)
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

    def for_kernel(self, message: Tensor) -> tuple[Any, Any] | None:
        """Inputs and errors for :func:`add_gradient`, if a kernel can update ``message``."""
        pairs = zip(self.inputs, self.errors, strict=True)
        fits = message.dtype == torch.float32 and message.shape[:-1] == self.inputs[0].shape[:-2]
        fits = fits and message.shape[:-1] == self.errors[0].shape[:-2]
        if not (fits and compilable(message) and all(_suits_kernel(*pair) for pair in pairs)):
            return None
        inputs, errors = (
            tuple(each.contiguous().numpy().reshape(-1, *each.shape[-2:]) for each in side)
            for side in (self.inputs, self.errors)
        )
        return inputs, errors

    def added_to(self, weights: Tensor, scale: float) -> Tensor:
        """``weights + scale · Σg``."""
        if not (arrays := self.for_kernel(weights)):
            return weights.add(self.expand(), alpha=scale)
        rows = weights.contiguous().numpy().reshape(-1, weights.shape[-1])
        return filled(_added, weights.shape, rows, *arrays, self.bias, scale, effort=4)


def _suits_kernel(left: Tensor, right: Tensor) -> bool:
    """Matrices per device on the right; on the left one for each, for each device, or for all."""
    return (
        _HAS_WIDE_VECTORS
        and right.dim() >= 4
        and left.shape[:-2] in (right.shape[:-2], (*right.shape[:-3], 1), ())
        and left.dtype == right.dtype == torch.float32
        and right.stride(-1) == 1
        and compilable(left, right)
    )


@kernel
def _affine(span: Span, inputs: Any, layers: Any, square: bool, outputs: Any) -> None:
    num_samples, fan_in = inputs.shape[1:]
    # Most pixels are 0: each band of rows lists the features that any of its samples has.
    terms = np.empty((-(-num_samples // ROWS), fan_in), np.int64)
    counts, left = np.empty(len(terms), np.int64), inputs[0]
    for place in range(*span):
        source, turn = divmod(place, len(outputs) // len(inputs))
        right = layers[divmod(place, layers.shape[1])]
        prefetch(right)
        if place == span[0] or not turn:
            left = inputs[source] ** 2 if square else inputs[source]
            for band in range(len(terms)):
                counts[band] = _list_columns(left[band * ROWS : (band + 1) * ROWS], terms[band])
        out = outputs[place].reshape(num_samples, -1)
        for j in range(out.shape[1]):
            out[0, j] = right[fan_in, j] if len(right) > fan_in else 0
        for i in range(1, num_samples):
            for j in range(out.shape[1]):
                out[i, j] = out[0, j]
        for column in range(0, out.shape[1], LANES):
            for band in range(len(terms)):
                tile(left, right, out, None, band * ROWS, column, terms[band, : counts[band]])


@kernel
def _list_columns(rows: Any, terms: Any) -> int:
    """Writes the columns that are not all 0 to ``terms``, and returns how many they are."""
    lit = np.zeros(rows.shape[1], np.int32)
    for i in range(len(rows)):
        for k in range(len(lit)):
            lit[k] |= rows[i, k] != 0
    count = 0
    for k in range(len(lit)):
        terms[count] = k
        count += lit[k]
    return count


@kernel
def add_gradient(
    total: Any, squares: Any, inputs: Any, errors: Any, device: int, bias: bool, scale: Any
) -> None:
    """Adds one device's ``Σ scale·g`` to the flat ``total``, and ``Σ (scale·g)²`` likewise."""
    start = 0
    for depth in range(len(inputs)):
        left, right = inputs[depth][device], scale * errors[depth][device]
        (num_samples, fan_in), fan_out = left.shape, right.shape[1]
        end = start + (fan_in + bias) * fan_out
        layer = total[start:end].reshape(-1, fan_out)
        if squares is not None:
            layer_squares = squares[start:end].reshape(-1, fan_out)
        lit, samples = _lit_bands(left), np.empty(num_samples, np.int64)
        for band in range(lit.shape[1]):
            count = 0
            for sample in range(num_samples):
                samples[count] = sample
                count += lit[sample, band] != 0
            for column in range(0, fan_out * (count > 0), LANES):
                if squares is None:
                    tile(left.T, right, layer, None, band * ROWS, column, samples[:count])
                else:
                    tile(left.T, right, layer, layer_squares, band * ROWS, column, samples[:count])
        for sample in range(num_samples * bias):
            for column in range(fan_out):
                layer[fan_in, column] += right[sample, column]
                if squares is not None:
                    layer_squares[fan_in, column] += right[sample, column] ** 2
        start = end


@kernel
def _lit_bands(samples: Any) -> Any:
    """For each sample and band of features, a word that is 0 if they all are."""
    lit = np.zeros((len(samples), -(-samples.shape[1] // ROWS) * ROWS), np.uint8)
    for i in range(len(samples)):
        for k in range(samples.shape[1]):
            lit[i, k] = samples[i, k] != 0
    return lit.view(np.uint64)


@kernel
def _added(
    span: Span, weights: Any, inputs: Any, errors: Any, bias: bool, scale: float, updated: Any
) -> None:
    for device in range(*span):
        for i in range(weights.shape[1]):
            updated[device, i] = weights[device, i]
        add_gradient(updated[device], None, inputs, errors, device, bias, np.float32(scale))
