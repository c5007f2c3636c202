"""Uniform draws by hashing counters, and normal ones from those."""

import math
from typing import Any

import numpy as np
from numba.extending import register_jitable

from cflenv.kernels.compiler import compiled
from cflenv.kernels.switch import Kernel

# The constants of SplitMix64, as signed integers.
STRIDE = 0x9E3779B97F4A7C15 - 2**64
_FIRST_FACTOR = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_FACTOR = 0x94D049BB133111EB - 2**64
MANTISSA_BITS = 23


@register_jitable(inline="always")
def mix(bits: Any) -> Any:
    """SplitMix64's finalizer, of a tensor or of a compiled scalar."""
    # The masks make the shifts logical on signed integers.
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * _FIRST_FACTOR
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * _SECOND_FACTOR
    return bits ^ ((bits >> 31) & (2**33 - 1))


@Kernel
def uniform(key: Any, round: Any, stream_key: int, counters: Any, result: Any) -> None:
    draws = result.reshape(len(key), counters.shape[1])
    half, scale = np.float32(0.5), np.float32(2.0**-MANTISSA_BITS)
    for network in range(len(key)):
        origin = mix(mix(key[network] ^ stream_key) + round[network] * STRIDE)
        row = counters[network % len(counters)]
        for index in range(len(row)):
            bits = mix(origin + row[index] * STRIDE)
            draws[network, index] = (np.float32(bits & (2**MANTISSA_BITS - 1)) + half) * scale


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


@Kernel
def to_normal(uniform: Any, normal: Any) -> None:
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


@compiled
def _polynomial(coefficients: Any, x: Any) -> Any:
    total = np.float32(0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
