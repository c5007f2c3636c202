"""Playing an SB3 model, recurrent or not, per device or per team."""

import inspect
import math
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from cflenv.action import action_space, num_options
from cflenv.common.torch_settings import standard_settings
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays, team_spaces
from cflenv.envs.sb3 import STATE
from cflenv.policies.baselines import Act
from cflenv.policies.budget import cost_factors_by_row, cost_factors_in
from cflenv.policies.differences import differences
from cflenv.policies.edge import EdgeActorCritic
from cflenv.policies.gnn import GNNPolicy
from cflenv.policies.sb3_wrappers import Stage, observation_stages
from cflenv.scenario import Scenario

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Predictor:
    """A model's deterministic actions, on observations as its training environment gave them."""

    model: Any  # anything with SB3's ``predict``
    stages: list[Stage] = field(default_factory=list)
    origin: Scenario | None = None  # what it was trained on

    @classmethod
    def of(cls, model: Any) -> Self:
        if not isinstance(model, BaseAlgorithm):
            return cls(model)
        # Without its algorithm, a policy brings no environment or buffers along to a worker.
        is_stock = model.predict.__module__.startswith(_LIBRARIES)
        return cls(model.policy if is_stock else model, observation_stages(model), _origin(model))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """SB3's own keep no memory, and torch cannot copy one that has trained."""
        if isinstance(self.model, BaseAlgorithm | BasePolicy):
            return self
        return replace(self, model=deepcopy(self.model, memo))

    def __call__(self, env: BatchedEnv) -> Act:
        self._check_observations(env)
        if isinstance(self.model, EdgeActorCritic) and not self.stages:
            return replace(self, model=self.model.resized(env.observation_space))._begin(env)
        return self._begin(env)

    def _begin(self, env: BatchedEnv) -> Act:
        team, entries = self._layout(env)
        model, memory = self._fitted_to(env), None
        takes_masks = "action_masks" in inspect.signature(model.predict).parameters
        takes_masks &= num_options(model.action_space) is not None
        has_own_radios = isinstance(model, GNNPolicy) and model.cost_factors and env.scenario.vary
        transforms = [stage() for stage in self.stages]

        @standard_settings()
        def act(observations: Arrays) -> np.ndarray:
            nonlocal memory
            if has_own_radios:
                model.cost_factors = cost_factors_by_row(env).tolist()
            given = {
                key: each.reshape(-1, *team, *each.shape[1:]) for key, each in observations.items()
            }
            if STATE in _keys(model):
                # It is for a central critic. No device has it, so neither has the actor.
                size = model.observation_space[STATE].shape[-1]
                given[STATE] = np.zeros((len(given["mutual"]), size), np.float32)
            for transform in transforms:
                given = transform(given)
            if isinstance(given, dict):
                given = {key: given[key] for key in model.observation_space}
            masks = {"action_masks": _masks(env, observations, team)} if takes_masks else {}
            actions, memory = model.predict(given, state=memory, deterministic=True, **masks)
            return actions.reshape(-1, *entries)

        return act

    def _layout(self, env: BatchedEnv) -> tuple[Shape, Shape]:
        """The axis of the model's team, if it acts for one, and the shape of a device's action."""
        space, k = self.model.action_space, env.scenario.network.num_neighbors
        if self.origin and (own := self.origin.action).controls and own != env.scenario.action:
            raise ValueError(
                f"the model's controls mean what they do under action = {own.table()}; "
                "give this scenario the same"
            )
        if num_options(space) is not None:
            if space not in (env.action_space, team_spaces(env)[1]):
                raise ValueError(
                    f"the model acts in {space}, but a device of this scenario in "
                    f"{env.action_space}; give it the action and network that it was trained with"
                )
            team: Shape = () if space == env.action_space else (env.num_agents,)
            return team, env.action_space.shape or ()
        team, width = space.shape[:-1], space.shape[-1]
        if team and team != (env.num_agents,):
            raise ValueError(
                f"the model acts for a team of {team[0]} devices, "
                f"but this scenario has {env.num_agents}"
            )
        is_graph = isinstance(self.model, GNNPolicy)
        if not is_graph and action_space(width) == env.action_space:
            return team, (width,)
        if width != k and (self.stages or not is_graph):
            raise ValueError(
                f"the model was built for network.num_neighbors = {width}, but this scenario has "
                f"{k}; only a GNNPolicy on unwrapped observations fits any number"
            )
        return team, (k,)

    def _check_observations(self, env: BatchedEnv) -> None:
        if missing := sorted(set(_keys(self.model)) - {*env.observation_space, STATE}):
            raise ValueError(
                f"the policy needs the observations {', '.join(missing)}, "
                f"which observation = {env.scenario.observation.table()} does not have"
            )

    def _fitted_to(self, env: BatchedEnv) -> Any:
        model, keys, offered = self.model, _keys(self.model), env.observation_space
        k = env.scenario.network.num_neighbors
        is_other_k = model.action_space.shape != (k,)
        is_elsewhere = self.origin and differences(self.origin, env.scenario)
        if isinstance(model, GNNPolicy) and (is_other_k or is_elsewhere or env.scenario.vary):
            # The copy shares the weights.
            model = copy(model)
            if is_other_k:
                model.observation_space = spaces.Dict(
                    [(key, offered[key]) for key in keys if key != STATE]
                )
                model.action_space = action_space(k)
            if model.cost_factors:
                model.cost_factors = cost_factors_in(env.simulation)
        return model


def _keys(model: Any) -> list[str]:
    if isinstance(model, EdgeActorCritic):
        return model.observations
    return list(model.observation_space) if isinstance(model.observation_space, spaces.Dict) else []


def _masks(env: BatchedEnv, observations: Arrays, team: Shape) -> np.ndarray:
    """From the observations if they allow it, since a recording replays rows in any order."""
    if "mutual" in observations:
        masks = env.scenario.action.masks(torch.from_numpy(observations["mutual"] > 0))
    else:
        masks = env.action_masks()
    return masks.reshape(-1, masks.shape[-1] * math.prod(team)).numpy(force=True)


def _origin(model: BaseAlgorithm) -> Scenario | None:
    """A model that has not played in its present environment may have been trained anywhere."""
    env: Any = model.get_env()
    if env is None or model._last_obs is None:
        return None
    holder = env.unwrapped.envs[0].unwrapped if hasattr(env.unwrapped, "envs") else env.unwrapped
    return holder.batched.scenario if hasattr(holder, "batched") else None
