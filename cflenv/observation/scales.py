"""The fixed scales that bring what is observed within bounds."""

import numpy as np
from gymnasium import spaces
from torch import Tensor

from cflenv.common.losses import MAX_LOSS, capped

MAX_OFFSET = 4.0
MAX_ID = 10_000
AGE_HALF_ROUNDS = 10
# The observed `power` and `interference` span this many orders of magnitude on each side of 1.
POWER_DECADES = 4


def scaled_loss(loss: Tensor) -> Tensor:
    return capped(loss).div_(MAX_LOSS)


def scaled_power(budget_share: Tensor) -> Tensor:
    return budget_share.log10().div_(POWER_DECADES).clamp_(-1, 1)


def unscaled_power(power: Tensor) -> Tensor:
    """The share of p_max that an observed ``power`` stands for."""
    return 10 ** (POWER_DECADES * power)


def scaled_recency(missed_rounds: Tensor) -> Tensor:
    return AGE_HALF_ROUNDS / (missed_rounds + AGE_HALF_ROUNDS)


def missed_rounds(recency: Tensor) -> Tensor:
    """Since the last message, by the observed ``recency``; ∞ for a stranger."""
    return (AGE_HALF_ROUNDS / recency - AGE_HALF_ROUNDS).round()


def scaled_gain(gain: Tensor) -> Tensor:
    return gain.log10().add_(6).div_(6).clamp_(-1, 1)


def scaled_distance(distance: Tensor) -> Tensor:
    """``d / (d + 1)``, and 1 for what is not a number."""
    return (distance / (distance + 1)).nan_to_num_(1)


def bounded(values: Tensor) -> Tensor:
    return values.nan_to_num(MAX_OFFSET).clamp_(-MAX_OFFSET, MAX_OFFSET)


def id_box(*shape: int, high: int = MAX_ID) -> spaces.Box:
    """−1 stands for nobody."""
    return spaces.Box(-1, high, shape, np.int64)


def box(low: float, high: float, *shape: int) -> spaces.Box:
    return spaces.Box(low, high, shape, np.float32)
