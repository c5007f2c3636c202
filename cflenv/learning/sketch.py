"""A few numbers that stand for a model."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor


def sketch(weights: Tensor, size: int) -> Tensor:
    """A count sketch along the last axis: sums of weights with fixed random signs.

    The squared distance of two sketches is an unbiased estimate of that of their weights.
    """
    place, sign = _hashes(weights.shape[-1], size, weights.device)
    sums = weights.new_zeros(*weights.shape[:-1], size)
    return sums.scatter_add_(-1, place.expand_as(weights), weights * sign)


@lru_cache(maxsize=8)
def _hashes(num_weights: int, size: int, torch_device: torch.device) -> tuple[Tensor, Tensor]:
    """They are part of the protocol, and the same in every episode."""
    generator = np.random.default_rng(0)
    place, sign = generator.integers(size, size=num_weights), generator.choice([-1, 1], num_weights)
    return torch.tensor(place, device=torch_device), torch.tensor(sign, device=torch_device).float()
