"""Actions as float32 tensors, or errors that say what is wrong with them."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor


def as_scores(actions: Any, *shapes: tuple[int, ...]) -> Tensor:
    """Finite numbers in one of the ``shapes``."""
    try:
        given = (
            actions
            if isinstance(actions, Tensor)
            else torch.from_numpy(np.array(actions, np.float32))
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"actions must be numbers of shape {_either(shapes)}: {error}") from None
    if given.shape not in shapes:
        raise ValueError(f"actions must have shape {_either(shapes)}, got {tuple(given.shape)}")
    scores = given.detach().float()
    if not math.isfinite(scores.sum(dtype=torch.float64)):
        raise ValueError("actions must be finite, but hold NaN or infinity")
    return scores


def as_actions(actions: Any, space: spaces.Space[Any], *rows: int) -> Tensor:
    """An action of ``space`` for each of the ``rows``. A ``Box`` takes any finite numbers."""
    given = as_scores(actions, (*rows, *(space.shape or ())))
    if (counts := num_options(space)) is None:
        return given
    values = given.numpy(force=True)
    if (wrong := (values < 0) | (values >= counts) | (values % 1 != 0)).any():
        first = tuple(np.argwhere(wrong)[0].tolist())
        raise ValueError(
            f"actions must be whole numbers from 0 to "
            f"{np.broadcast_to(counts, wrong.shape)[first] - 1}, got {values[first]:g} at {first}"
        )
    return given


def num_options(space: spaces.Space[Any]) -> np.ndarray | None:
    """How many values each entry of an action can take; None where they are continuous."""
    if isinstance(space, spaces.Discrete):
        return np.array(space.n)
    if isinstance(space, spaces.MultiBinary):
        return np.full(space.shape, 2)
    return space.nvec if isinstance(space, spaces.MultiDiscrete) else None


def _either(shapes: tuple[tuple[int, ...], ...]) -> str:
    return " or ".join(map(str, dict.fromkeys(shapes)))
