"""The Stable-Baselines3 vector environment."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from cflenv.action import as_actions
from cflenv.envs.batched import Observations, Seeds
from cflenv.envs.conversion import Arrays, device_infos, one_row, to_rows
from cflenv.envs.rendering import RENDER_METADATA, VisibleEnv
from cflenv.observation import MAX_OFFSET, box
from cflenv.scenario import ScenarioLike
from cflenv.simulation.ground_truth import STATE_COLUMNS

STATE = "state"


class CFLVecEnv(VecEnv):
    """A row per agent of each network, so that all of them train one shared policy.

    Row ``n · agents + i`` is agent ``i`` of network ``n``. ``seed(s)`` gives network ``n`` the
    seed ``s + n``. All episodes end together, and the next ones start in the same step.

    With ``with_state``, each row also has ``"state"``, for a central critic: its own columns of
    :meth:`state`, and then the whole of its network's.
    """

    def __init__(
        self,
        scenario: ScenarioLike = "small",
        num_networks: int = 1,
        *,
        render_mode: str | None = None,
        torch_device: str | torch.device = "cpu",
        with_state: bool = False,
    ) -> None:
        self.batched = VisibleEnv(scenario, num_networks, render_mode, torch_device)
        self.render_mode = render_mode
        num_rows = num_networks * self.batched.num_agents
        space, self.with_state = self.batched.observation_space, with_state
        if with_state:
            size = len(STATE_COLUMNS) + self.batched.state_space.shape[0]
            space = spaces.Dict([*space.items(), (STATE, box(-MAX_OFFSET, MAX_OFFSET, size))])
        super().__init__(num_rows, space, self.batched.action_space)
        self.metadata = dict(RENDER_METADATA)

    def reset(self) -> Arrays:
        observations = self.batched.reset(self._network_seeds(self._seeds[0]))
        self._reset_seeds()
        self._reset_options()
        return self._rows(observations)

    def step_async(self, actions: np.ndarray) -> None:
        checked = as_actions(actions, self.batched.action_space, self.num_envs)
        self._actions = checked.unflatten(0, (self.batched.num_networks, -1))

    def step_wait(self) -> VecEnvStepReturn:
        step = self.batched.step(self._actions)
        observations, infos = self._rows(step.observations), device_infos(step.info)
        done = bool(self.batched.finished.all())
        if done:
            for row, info in enumerate(infos):
                info["terminal_observation"] = one_row(observations, row)
                info["TimeLimit.truncated"] = True
            observations = self._rows(self.batched.reset())
        rewards = step.rewards.flatten().numpy(force=True)
        return observations, rewards, np.full(self.num_envs, done), infos

    def action_masks(self) -> np.ndarray:
        """``[rows, options]``, as sb3-contrib's ``MaskablePPO`` takes them."""
        return self.batched.action_masks().flatten(0, 1).numpy(force=True)

    def state(self) -> np.ndarray:
        """Ground truth for a central critic, a row per network."""
        return self.batched.state().numpy(force=True)

    def get_images(self) -> list[np.ndarray | None]:
        """One per network rather than per row, since a network's rows share their picture."""
        return list(self.batched.render() or ())

    def close(self) -> None:
        self.batched.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self._holder(attr_name), attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """All rows share one simulation, so this sets the attribute for all of them."""
        setattr(self._holder(attr_name), attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of the batched environment once, and give each row the result.

        Of ``action_masks``, each row gets its own.
        """
        if method_name == "action_masks":
            return list(self.action_masks()[list(self._get_indices(indices))])
        result = getattr(self.batched, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(
        self,
        wrapper_class: type[gymnasium.Wrapper[Any, Any, Any, Any]],
        indices: VecEnvIndices = None,
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _rows(self, observations: Observations) -> Arrays:
        if not self.with_state:
            return to_rows(observations)
        whole, num_agents = self.batched.state(), self.batched.num_agents
        own = whole[:, : num_agents * len(STATE_COLUMNS)].unflatten(1, (num_agents, -1))
        state = torch.cat([own, whole[:, None].expand(-1, num_agents, -1)], -1)
        return to_rows(observations | {STATE: state})

    def _network_seeds(self, seed: int | None) -> Seeds:
        return seed

    def _holder(self, attr_name: str) -> object:
        return self if hasattr(self, attr_name) else self.batched


sb3_env = CFLVecEnv
