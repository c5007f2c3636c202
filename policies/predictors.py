"""Playing an SB3 model, recurrent or not, per device or per team."""

from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy

from cflenv.common.torch_settings import standard_settings
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.policies.baselines import Act
from cflenv.policies.budget import cost_factors_in
from cflenv.policies.differences import differences
from cflenv.policies.gnn import GNNPolicy
from cflenv.policies.sb3_wrappers import Stage, observation_stages
from cflenv.scenario import Scenario

_LIBRARIES = ("stable_baselines3.", "sb3_contrib.")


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
        model, memory = self._fitted_to(env), None
        team = model.action_space.shape[:-1]
        transforms = [stage() for stage in self.stages]

        @standard_settings()
        def act(observations: Arrays) -> np.ndarray:
            nonlocal memory
            given = {
                key: each.reshape(-1, *team, *each.shape[1:]) for key, each in observations.items()
            }
            for transform in transforms:
                given = transform(given)
            if isinstance(given, dict):
                given = {key: given[key] for key in model.observation_space}
            actions, memory = model.predict(given, state=memory, deterministic=True)
            return actions.reshape(-1, actions.shape[-1])

        return act

    def _fitted_to(self, env: BatchedEnv) -> Any:
        model, space, offered = self.model, self.model.observation_space, env.observation_space
        keys = list(space) if isinstance(space, spaces.Dict) else []
        if missing := sorted(set(keys) - set(offered)):
            raise ValueError(
                f"the policy needs the observations {', '.join(missing)}, "
                f"which observation.kind = {env.scenario.observation.kind!r} does not have"
            )
        *team, k = model.action_space.shape
        if team and team != [env.num_agents]:
            raise ValueError(
                f"the model acts for a team of {team[0]} devices, "
                f"but this scenario has {env.num_agents}"
            )
        is_other_k = k != env.scenario.network.num_neighbors
        if is_other_k and (self.stages or not isinstance(model, GNNPolicy)):
            raise ValueError(
                f"the model was built for network.num_neighbors = {k}, but this scenario has "
                f"{env.scenario.network.num_neighbors}; only a GNNPolicy on unwrapped observations "
                "fits any number"
            )
        is_elsewhere = self.origin and differences(self.origin, env.scenario)
        if isinstance(model, GNNPolicy) and (is_other_k or is_elsewhere):
            # The copy shares the weights.
            model = copy(model)
            if is_other_k:
                model.observation_space = spaces.Dict([(key, offered[key]) for key in keys])
                model.action_space = env.action_space
            if model.cost_factors:
                model.cost_factors = cost_factors_in(env.simulation)
        return model


def _origin(model: BaseAlgorithm) -> Scenario | None:
    """A model that has not played in its present environment may have been trained anywhere."""
    env: Any = model.get_env()
    if env is None or model._last_obs is None:
        return None
    holder = env.unwrapped.envs[0].unwrapped if hasattr(env.unwrapped, "envs") else env.unwrapped
    return holder.batched.scenario if hasattr(holder, "batched") else None
