"""From the batched environment's tensors to the arrays and dicts that other libraries take."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import Tensor

from cflenv.envs.batched import BatchedEnv

Arrays = dict[str, np.ndarray]


def to_arrays(tensors: dict[str, Tensor]) -> Arrays:
    return {key: value.numpy(force=True) for key, value in tensors.items()}


def to_rows(tensors: dict[str, Tensor]) -> Arrays:
    """Arrays with one row per honest device of each network."""
    return {key: value.reshape(-1, *value.shape[2:]) for key, value in to_arrays(tensors).items()}


def one_row(arrays: Arrays, row: int) -> Arrays:
    return {key: value[row] for key, value in arrays.items()}


def device_infos(info: dict[str, Tensor]) -> list[dict[str, Any]]:
    """A dict of floats per honest device of each network."""
    rows = torch.stack(list(info.values()), -1).flatten(0, 1).tolist()
    return [dict(zip(info, row, strict=True)) for row in rows]


def team_means(info: dict[str, Tensor]) -> dict[str, Tensor]:
    """Means over each network's honest devices."""
    means = torch.stack(list(info.values())).double().mean(-1)
    return dict(zip(info, means, strict=True))


def team_spaces(env: BatchedEnv) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """The observation and action spaces of all honest devices as one agent."""
    return (
        batch_space(env.observation_space, env.num_agents),
        batch_space(env.action_space, env.num_agents),
    )
