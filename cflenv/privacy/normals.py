"""Normal draws whose tails reach far enough for differential privacy.

An output that one data set can give and another cannot counts toward δ in full. ``Random.normal``
ends at 5.3 deviations, which at a noise multiplier of 1 makes one output in 2,000 such a giveaway.
"""

import math

import torch
from torch import Tensor

from cflenv.common.randomness import Random

# What one uniform draw can tell apart.
_BASE = 2**23
# The least fraction of 8 digits is 2⁻¹⁸⁵, whose radius is 16.01.
_RADIUS_DIGITS, _ANGLE_DIGITS = 8, 2


def long_tailed_normal(random: Random, stream: str, num_rows: int, count: int) -> Tensor:
    """``[networks, num_rows, count]`` in float64, by Box and Muller. More rows only add draws."""
    shape = num_rows, math.ceil(count / 2)
    radius = _fraction(random, f"{stream} radius", _RADIUS_DIGITS, shape).log_().mul_(-2).sqrt_()
    angle = _fraction(random, f"{stream} angle", _ANGLE_DIGITS, shape).mul_(math.tau)
    return torch.cat([angle.cos().mul_(radius), angle.sin_().mul_(radius)], -1)[..., :count]


def _fraction(random: Random, stream: str, num_digits: int, shape: tuple[int, int]) -> Tensor:
    """Uniform in (0, 1], with a draw for each digit, so that it is finely spaced near 0 too."""
    least = 0.5 / _BASE**num_digits
    fraction = random.key.new_full((len(random.key), *shape), least, dtype=torch.float64)
    for place in reversed(range(num_digits)):
        digit = random.uniform(f"{stream} {place}", *shape).mul_(_BASE).floor_()
        fraction.add_(digit, alpha=1 / _BASE ** (place + 1))
    return fraction
