"""Arithmetic on Gaussians that are held as natural parameters, ``[ρ·mean, ρ − 1]``.

ρ is the precision in units of the prior's. Each torch form has a CPU kernel beside it, which reads
the message once where torch makes several passes.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.common.kernels import Span, compilable, filled, in_threads, kernel
from cflenv.common.prefetch import prefetch
from cflenv.common.primitives import MAX_NORM, is_bounded
from cflenv.learning.objective import LossGradient
from cflenv.learning.products import add_gradient

_ONE = np.float32(1)


def mean(message: Tensor) -> Tensor:
    if compilable(message):
        return filled(_mean, _half(message), _rows(message), effort=2)
    scaled_mean, gained = message.chunk(2, -1)
    return scaled_mean / (gained + 1)


@kernel
def _mean(span: Span, messages: Any, means: Any) -> None:
    for row in range(*span):
        for i in range(messages.shape[2]):
            means[row, i] = messages[row, 0, i] / (messages[row, 1, i] + _ONE)


def variance(message: Tensor, prior_precision: float) -> Tensor:
    if compilable(message):
        return filled(_variance, _half(message), _rows(message), 1 / prior_precision)
    return 1 / prior_precision / (message.chunk(2, -1)[1] + 1)


@kernel
def _variance(span: Span, messages: Any, prior_variance: float, variances: Any) -> None:
    prior = messages.dtype.type(prior_variance)
    for row in range(*span):
        for i in range(messages.shape[2]):
            variances[row, i] = prior / (messages[row, 1, i] + _ONE)


def natural_step(message: Tensor, gradient: LossGradient, rate: float) -> Tensor:
    """``ρ += rate · Σg²``, then ``mean −= rate · Σg / ρ``."""
    if gradient.factors and (arrays := gradient.factors.for_kernel(message)):
        bias = gradient.factors.bias
        return filled(_natural_step, message.shape, _rows(message), *arrays, bias, rate, effort=4)
    squares = gradient.squares
    return message + rate * torch.cat([squares * mean(message) - gradient.total, squares], -1)


@kernel
def _natural_step(
    span: Span, messages: Any, inputs: Any, errors: Any, bias: bool, rate: float, result: Any
) -> None:
    stepped, step = result.reshape(messages.shape), np.float32(rate)
    total, squares = np.zeros_like(messages[0, 0]), np.zeros_like(messages[0, 0])
    for row in range(*span):
        prefetch(messages[row])
        add_gradient(total, squares, inputs, errors, row, bias, _ONE)
        for i in range(len(total)):
            scaled_mean, gained, gain = messages[row, 0, i], messages[row, 1, i], step * squares[i]
            mean = scaled_mean / (gained + _ONE)
            stepped[row, 0, i] = scaled_mean + gain * mean - step * total[i]
            stepped[row, 1, i] = gained + gain
            total[i] = squares[i] = 0


def well_formed(message: Tensor) -> Tensor:
    """Whether a message is bounded, and all of its precisions are positive."""
    if compilable(message):
        messages, sound = _rows(message), np.empty(message.shape[:-1], np.bool_)
        in_threads(_well_formed, len(messages), messages.size, messages, sound.reshape(-1))
        return torch.from_numpy(sound)
    return is_bounded(message) & (message.chunk(2, -1)[1].amin(-1) > -1)


@kernel
def _well_formed(span: Span, messages: Any, sound: Any) -> None:
    for row in range(*span):
        squares, positive = messages.dtype.type(0), True
        for i in range(messages.shape[2]):
            squares += messages[row, 0, i] ** 2 + messages[row, 1, i] ** 2
            positive &= messages[row, 1, i] > -_ONE
        sound[row] = positive and squares <= MAX_NORM**2


def with_mean(message: Tensor, new_mean: Tensor) -> Tensor:
    """The messages' precisions around other means. Their leading axes broadcast."""
    leading = new_mean.shape[:-1]
    fits = _half(message) in (new_mean.shape, (*leading[:-1], 1, new_mean.shape[-1]))
    if fits and message.dtype == new_mean.dtype and compilable(message, new_mean):
        means = new_mean.contiguous().numpy().reshape(-1, new_mean.shape[-1])
        return filled(_with_mean, (*leading, message.shape[-1]), _rows(message), means)
    gained = message.chunk(2, -1)[1]
    return torch.cat(torch.broadcast_tensors(new_mean * (gained + 1), gained), -1)


@kernel
def _with_mean(span: Span, messages: Any, means: Any, result: Any) -> None:
    for row in range(*span):
        gained, changed = messages[row * len(messages) // len(means), 1], result[row].reshape(2, -1)
        for i in range(len(gained)):
            changed[0, i], changed[1, i] = means[row, i] * (gained[i] + _ONE), gained[i]


def _half(message: Tensor) -> tuple[int, ...]:
    return (*message.shape[:-1], message.shape[-1] // 2)


def _rows(message: Tensor) -> Any:
    return message.contiguous().numpy().reshape(-1, 2, message.shape[-1] // 2)
