"""From the batched environment's tensors to the arrays and dicts that other libraries take."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.vector.utils import batch_space
from torch import Tensor

from cflenv.action import as_actions
from cflenv.envs.batched import BatchedEnv, Step

Arrays = dict[str, np.ndarray]


def to_arrays(tensors: dict[str, Tensor]) -> Arrays:
    return {key: value.numpy(force=True) for key, value in tensors.items()}


def to_rows(tensors: dict[str, Tensor]) -> Arrays:
    """Arrays with one row per agent of each network."""
    return {key: value.reshape(-1, *value.shape[2:]) for key, value in to_arrays(tensors).items()}


def one_row(arrays: Arrays, row: int) -> Arrays:
    return {key: value[row] for key, value in arrays.items()}


def device_infos(info: dict[str, Tensor]) -> list[dict[str, Any]]:
    """A dict of floats per agent of each network."""
    rows = torch.stack(list(info.values()), -1).flatten(0, 1).tolist()
    return [dict(zip(info, row, strict=True)) for row in rows]


def counted(values: Tensor, step: Step) -> Tensor:
    """Each agent's value as ``info`` would hold it: a compromised one's is the honest mean."""
    if (honest := step.info.get("honest")) is None:
        return values
    mean = (values * honest).sum(-1, keepdim=True) / honest.sum(-1, keepdim=True)
    return torch.where(honest > 0, values, mean)


def team_means(info: dict[str, Tensor]) -> dict[str, Tensor]:
    """Means over each network's honest devices."""
    info = {name: values for name, values in info.items() if name != "honest"}
    means = torch.stack(list(info.values())).double().mean(-1)
    return dict(zip(info, means, strict=True))


def team_spaces(env: BatchedEnv) -> tuple[spaces.Space[Any], spaces.Space[Any]]:
    """The observation and action spaces of all agents as one."""
    one, count = env.action_space, env.num_agents
    # SB3 takes discrete actions only if they are flat.
    if isinstance(one, spaces.MultiBinary):
        team: spaces.Space[Any] = spaces.MultiBinary(count * one.shape[0])
    elif isinstance(one, spaces.MultiDiscrete):
        team = spaces.MultiDiscrete(np.tile(one.nvec, count))
    else:
        team = batch_space(one, count)
    return batch_space(env.observation_space, count), team


def split_team(actions: Any, team: spaces.Space[Any], env: BatchedEnv, *rows: int) -> Tensor:
    """Checked actions of the ``team`` space, with a row for each agent of each network."""
    shape = env.num_networks, env.num_agents, *(env.action_space.shape or ())
    return as_actions(actions, team, *rows).reshape(shape)
