"""Arithmetic on Gaussians that are held as natural parameters, ``[ρ·mean, ρ − 1]``.

ρ is the precision in units of the prior's.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv import kernels
from cflenv.common.primitives import MAX_NORM, is_bounded
from cflenv.learning.objective import LossGradient


def mean(message: Tensor) -> Tensor:
    if kernels.gaussian.mean.accepts(message):
        return kernels.gaussian.mean.fill(_half(message), _rows(message))
    scaled_mean, gained = message.chunk(2, -1)
    return scaled_mean / (gained + 1)


def variance(message: Tensor, prior_precision: float) -> Tensor:
    if kernels.gaussian.variance.accepts(message):
        return kernels.gaussian.variance.fill(_half(message), _rows(message), 1 / prior_precision)
    return 1 / prior_precision / (message.chunk(2, -1)[1] + 1)


def natural_step(message: Tensor, gradient: LossGradient, rate: float) -> Tensor:
    """``ρ += rate · Σg²``, then ``mean −= rate · Σg / ρ``."""
    kernel, factors = kernels.gaussian.natural_step, gradient.factors
    if factors and (arrays := factors.for_kernel(kernel, message)):
        return kernel.fill(message.shape, _rows(message), *arrays, factors.bias, rate)
    squares = gradient.squares
    return message + rate * torch.cat([squares * mean(message) - gradient.total, squares], -1)


def well_formed(message: Tensor) -> Tensor:
    """Whether a message is bounded, and all of its precisions are positive."""
    if kernels.gaussian.well_formed.accepts(message):
        shape = message.shape[:-1]
        return kernels.gaussian.well_formed.fill(shape, _rows(message), MAX_NORM, dtype=np.bool_)
    return is_bounded(message) & (message.chunk(2, -1)[1].amin(-1) > -1)


def with_mean(message: Tensor, new_mean: Tensor) -> Tensor:
    """The messages' precisions around other means. Their leading axes broadcast."""
    gained = message.chunk(2, -1)[1]
    return torch.cat(torch.broadcast_tensors(new_mean * (gained + 1), gained), -1)


def _half(message: Tensor) -> tuple[int, ...]:
    return (*message.shape[:-1], message.shape[-1] // 2)


def _rows(message: Tensor) -> Any:
    return message.contiguous().numpy().reshape(-1, 2, message.shape[-1] // 2)
