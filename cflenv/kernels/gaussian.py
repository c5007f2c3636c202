"""Single passes over Gaussians' natural parameters, which come as ``[messages, 2, weights]``."""

from typing import Any

import numpy as np

from cflenv.kernels.prefetch import prefetch
from cflenv.kernels.products import add_gradient
from cflenv.kernels.switch import Kernel, TiledKernel

_ONE = np.float32(1)


@Kernel
def mean(messages: Any, result: Any) -> None:
    means = result.reshape(messages[:, 0].shape)
    for row in range(len(messages)):
        for i in range(messages.shape[2]):
            means[row, i] = messages[row, 0, i] / (messages[row, 1, i] + _ONE)


@Kernel
def variance(messages: Any, prior_variance: float, result: Any) -> None:
    prior, variances = messages.dtype.type(prior_variance), result.reshape(messages[:, 0].shape)
    for row in range(len(messages)):
        for i in range(messages.shape[2]):
            variances[row, i] = prior / (messages[row, 1, i] + _ONE)


@TiledKernel
def natural_step(
    messages: Any, inputs: Any, errors: Any, bias: bool, rate: float, result: Any
) -> None:
    stepped, step = result.reshape(messages.shape), np.float32(rate)
    total, squares = np.zeros_like(messages[0, 0]), np.zeros_like(messages[0, 0])
    for row in range(len(messages)):
        prefetch(messages[row])
        add_gradient(total, squares, inputs, errors, row, bias, _ONE)
        for i in range(len(total)):
            scaled_mean, gained, gain = messages[row, 0, i], messages[row, 1, i], step * squares[i]
            mean = scaled_mean / (gained + _ONE)
            stepped[row, 0, i] = scaled_mean + gain * mean - step * total[i]
            stepped[row, 1, i] = gained + gain
            total[i] = squares[i] = 0


@Kernel
def well_formed(messages: Any, max_norm: float, sound: Any) -> None:
    for row in range(len(messages)):
        squares, positive = messages.dtype.type(0), True
        for i in range(messages.shape[2]):
            squares += messages[row, 0, i] ** 2 + messages[row, 1, i] ** 2
            positive &= messages[row, 1, i] > -_ONE
        sound[row] = positive and squares <= max_norm**2
