"""The normal quantile function, which turns uniform draws into normal ones."""

import math

import torch
from torch import Tensor

from cflenv import kernels


def to_normal(uniform: Tensor) -> Tensor:
    """Standard normal draws from uniform ones in (0, 1)."""
    if kernels.draws.to_normal.accepts(uniform) and uniform.dtype == torch.float32:
        return kernels.draws.to_normal.fill(uniform.shape, uniform.numpy().ravel())
    return (2 * uniform - 1).erfinv() * math.sqrt(2)
