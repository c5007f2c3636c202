"""Register-tiled matrix products, one for each device, that skip the features that are 0.

BLAS libraries spend much of so small a product packing its operands, and some leave AVX-512 unused.
"""

from typing import Any

import numpy as np

from cflenv.kernels.compiler import compiled
from cflenv.kernels.prefetch import prefetch
from cflenv.kernels.switch import TiledKernel
from cflenv.kernels.tile import LANES, ROWS, tile

_BAND = np.dtype(f"u{ROWS}").type  # a byte for each row of a tile


@TiledKernel
def affine(inputs: Any, layers: Any, square: bool, result: Any) -> None:
    num_samples, fan_in = inputs.shape[1:]
    outputs = result.reshape(len(layers) * layers.shape[1], num_samples, layers.shape[3])
    # Most pixels are 0: each band of rows lists the features that any of its samples has.
    terms = np.empty((-(-num_samples // ROWS), fan_in), np.int64)
    counts, left = np.empty(len(terms), np.int64), inputs[0]
    for place in range(len(outputs)):
        source, turn = divmod(place, len(outputs) // len(inputs))
        right = layers[divmod(place, layers.shape[1])]
        prefetch(right)
        if not turn:
            left = inputs[source] ** 2 if square else inputs[source]
            for band in range(len(terms)):
                counts[band] = _list_columns(left[band * ROWS : (band + 1) * ROWS], terms[band])
        out = outputs[place]
        for j in range(out.shape[1]):
            out[0, j] = right[fan_in, j] if len(right) > fan_in else 0
        for i in range(1, num_samples):
            for j in range(out.shape[1]):
                out[i, j] = out[0, j]
        for column in range(0, out.shape[1], LANES):
            for band in range(len(terms)):
                tile(left, right, out, None, band * ROWS, column, terms[band, : counts[band]])


@compiled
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


@compiled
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


@compiled
def _lit_bands(samples: Any) -> Any:
    """For each sample and band of features, a word that is 0 if they all are."""
    lit = np.zeros((len(samples), -(-samples.shape[1] // ROWS) * ROWS), np.uint8)
    for i in range(len(samples)):
        for k in range(samples.shape[1]):
            lit[i, k] = samples[i, k] != 0
    return lit.view(_BAND)


@TiledKernel
def gradient_step(
    weights: Any, inputs: Any, errors: Any, bias: bool, scale: float, result: Any
) -> None:
    updated = result.reshape(weights.shape)
    for device in range(len(weights)):
        for i in range(weights.shape[1]):
            updated[device, i] = weights[device, i]
        add_gradient(updated[device], None, inputs, errors, device, bias, np.float32(scale))
