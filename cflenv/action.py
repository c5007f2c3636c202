"""What an agent does: it scores each of its k neighbors."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor


def action_space(k: int) -> spaces.Box:
    return spaces.Box(-1, 1, (k,), np.float32)


def as_scores(actions: Any, shape: tuple[int, ...]) -> Tensor:
    """Actions as a float32 tensor, or an error that says what is wrong with them."""
    try:
        given = (
            actions
            if isinstance(actions, Tensor)
            else torch.from_numpy(np.array(actions, np.float32))
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"actions must be numbers of shape {shape}: {error}") from None
    if given.shape != shape:
        raise ValueError(f"actions must have shape {shape}, got {tuple(given.shape)}")
    scores = given.detach().float()
    if not math.isfinite(scores.sum(dtype=torch.float64)):
        raise ValueError("actions must be finite, but hold NaN or infinity")
    return scores
