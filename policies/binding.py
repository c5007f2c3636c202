"""Baselines and checkpoints in a loop of the user's own, under any of the interfaces."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import Env, spaces
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv
from torch import Tensor

from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.policies.acting import Actor, Levels
from cflenv.policies.players import PolicyLike, as_player


def bind(policy: PolicyLike, env: Any, *, levels: Levels | None = None) -> Callable[[Any], Any]:
    """A function from ``env``'s observations to what its ``step`` takes. Call it once a round.

    It notices when ``env`` starts an episode, and then clears the policy's memory.

    >>> import cflenv
    >>> env = cflenv.sb3_env("small")
    >>> bind("trust", env)(env.reset()).shape
    (8, 6)

    Args:
        policy: A baseline or its name, ``"pretrained"``, a checkpoint's path, or anything else
            that ``evaluate`` takes.
        env: From ``batched_env``, ``sb3_env``, ``parallel_env``, ``torchrl_env``,
            ``gymnasium.make`` or ``make_vec``. Wrappers must leave observations as they are.
        levels: For a policy that gives link scores, each control's level from 0 to 1. By default
            controls do as the scenario's settings. No level of ``power`` does, so it must be given
            for all but ``batched_env``, which takes the scores alone.
    """
    inner = getattr(env, "unwrapped", env)
    batched = inner if isinstance(inner, BatchedEnv) else getattr(inner, "batched", None)
    if isinstance(env, AECEnv) or not isinstance(batched, BatchedEnv):
        raise TypeError(
            "env must come from cflenv's batched_env, sb3_env, parallel_env or torchrl_env, or "
            f"from gymnasium.make or make_vec with its own vectorization; got {type(env).__name__}"
        )
    actor = Actor(as_player(policy, batched.scenario), batched, levels)

    def actions(observations: Any, *leading: int) -> Tensor:
        return actor.actions(_rows(observations, batched.observation_space, leading))

    networks, agents = batched.num_networks, batched.num_agents
    if inner is batched:
        return lambda seen: actor.choices(
            _rows(seen, batched.observation_space, (networks, agents))
        )
    if hasattr(inner, "group_map"):
        (group,) = inner.group_map
        # TorchRL reads a callable's argument names as keys, unless the only one is this.
        return lambda tensordict: tensordict.set(
            (group, "action"), actions(tensordict[group, "observation"], networks, agents)
        )
    if isinstance(inner, ParallelEnv):
        names = inner.possible_agents

        def by_agent(seen: Mapping[str, Arrays]) -> dict[str, Any]:
            if missing := [name for name in names if name not in seen]:
                raise ValueError(f"give every agent's observation; {missing[0]}'s is missing")
            stacked = {key: np.stack([seen[name][key] for name in names]) for key in seen[names[0]]}
            chosen = _as_array(actions(stacked, agents), batched.action_space, agents)
            return dict(zip(names, chosen, strict=True))

        return by_agent
    if isinstance(inner, Env):
        return lambda seen: _as_array(actions(seen, agents), inner.action_space)
    if isinstance(inner, VectorEnv):
        if getattr(inner, "tensors", False):
            shape = inner.action_space.shape or ()
            return lambda seen: actions(seen, networks, agents).reshape(shape)
        return lambda seen: _as_array(actions(seen, networks, agents), inner.action_space)
    rows = networks * agents
    return lambda seen: _as_array(actions(seen, rows), batched.action_space, rows)


def _rows(observations: Any, space: spaces.Dict, leading: tuple[int, ...]) -> Arrays:
    """Arrays ``[rows, ...]``, from arrays or tensors with these leading axes."""
    if not isinstance(observations, Mapping):
        raise TypeError(
            f"observations must be a dict, got {type(observations).__name__}; "
            "pass them alone and as the unwrapped environment gives them"
        )
    rows = {}
    for key, box in space.items():
        if (given := observations.get(key, None)) is None:
            raise ValueError(f"the observations lack {key!r}; pass all that the environment gives")
        values = given.numpy(force=True) if torch.is_tensor(given) else np.asarray(given)
        if values.shape != (shape := (*leading, *(box.shape or ()))):
            raise ValueError(f"the observation {key!r} must have shape {shape}, got {values.shape}")
        rows[key] = values.reshape(-1, *shape[len(leading) :])
    return rows


def _as_array(actions: Tensor, space: spaces.Space[Any], *leading: int) -> np.ndarray:
    return actions.numpy(force=True).reshape(*leading, *(space.shape or ())).astype(space.dtype)
