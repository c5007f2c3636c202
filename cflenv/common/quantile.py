"""The normal quantile function, which turns uniform draws into normal ones."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.common.kernels import Span, compilable, in_threads, kernel


def _singles(*values: float) -> tuple[Any, ...]:
    """Constants that keep a kernel's arithmetic in float32."""
    return tuple(map(np.float32, values))


# The single-precision polynomials of Giles, "Approximating the erfinv function", highest first.
_CENTER = _singles(
    2.81022636e-08, 3.43273939e-07, -3.5233877e-06, -4.39150654e-06, 0.00021858087,
    -0.00125372503, -0.00417768164, 0.246640727, 1.50140941,
)  # fmt: skip
_TAILS = _singles(
    -0.000200214257, 0.000100950558, 0.00134934322, -0.00367342844, 0.00573950773,
    -0.0076224613, 0.00943887047, 1.00167406, 2.83297682,
)  # fmt: skip
# ln m = Σ 2·s^(2i+1)/(2i+1), with s = (m − 1)/(m + 1).
_LOG_SERIES = _singles(*(2 / odd for odd in (11, 9, 7, 5, 3, 1)))
_ONE, _LN_2, _SQRT_2 = _singles(1, math.log(2), math.sqrt(2))
_CENTER_SHIFT, _TAIL_SHIFT, _TAIL_START = _singles(2.5, 3, 5)


def to_normal(uniform: Tensor) -> Tensor:
    """Standard normal draws from uniform ones in (0, 1)."""
    if compilable(uniform) and uniform.dtype == torch.float32:
        normal = np.empty(uniform.shape, np.float32)
        in_threads(
            _to_normal, normal.size, 4 * normal.size, uniform.numpy().ravel(), normal.ravel()
        )
        return torch.from_numpy(normal)
    return (2 * uniform - 1).erfinv() * math.sqrt(2)


@kernel
def _to_normal(span: Span, all_uniform: Any, all_normal: Any) -> None:
    uniform, normal = all_uniform[span[0] : span[1]], all_normal[span[0] : span[1]]
    for i in range(len(uniform)):
        x = uniform[i] + uniform[i] - _ONE
        # The logarithm is written out, because a call to it would keep the loop from vectorizing.
        bits = np.float32((_ONE - x) * (_ONE + x)).view(np.int32)
        mantissa = np.int32(bits & 0x7FFFFF | 0x3F800000).view(np.float32)
        s = (mantissa - _ONE) / (mantissa + _ONE)
        w = np.float32(np.int32(127 - (bits >> 23))) * _LN_2 - s * _polynomial(_LOG_SERIES, s * s)
        center = _polynomial(_CENTER, w - _CENTER_SHIFT)
        tails = _polynomial(_TAILS, np.sqrt(w) - _TAIL_SHIFT)
        normal[i] = _SQRT_2 * x * (center if w < _TAIL_START else tails)


@kernel
def _polynomial(coefficients: Any, x: Any) -> Any:
    total = np.float32(0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
