"""The natively batched Gymnasium vector environment."""

from typing import Any

import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from cflenv.common.tensors import map_tree
from cflenv.envs.batched import Seeds
from cflenv.envs.conversion import counted, split_team, team_means, team_spaces
from cflenv.envs.rendering import RENDER_METADATA, VisibleEnv
from cflenv.scenario import ScenarioLike


class CFLVectorEnv(VectorEnv[dict[str, Any], Any, Any]):
    """``num_envs`` copies of ``cflenv/CFL-v0`` in one simulation, with next-step autoreset.

    With ``tensors``, it hands out tensors on ``torch_device`` in place of NumPy arrays.
    """

    metadata: dict[str, Any] = {"autoreset_mode": AutoresetMode.NEXT_STEP, **RENDER_METADATA}  # noqa: RUF012

    def __init__(
        self,
        num_envs: int = 1,
        scenario: ScenarioLike = "small",
        torch_device: str | torch.device = "cpu",
        render_mode: str | None = None,
        tensors: bool = False,
    ) -> None:
        self.batched = VisibleEnv(scenario, num_envs, render_mode, torch_device)
        self.render_mode = render_mode
        self.num_envs = num_envs
        self.tensors = tensors
        self.single_observation_space, self.single_action_space = team_spaces(self.batched)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(
        self, *, seed: Seeds = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        if options and "reset_mask" in options:
            raise ValueError("all networks reset together here; cflenv.batched_env resets by mask")
        super().reset(seed=seed if isinstance(seed, int) else None)
        return self._handed_out(self.batched.reset(seed)), {}

    def step(self, actions: Any) -> tuple[dict[str, Any], Any, Any, Any, dict[str, Any]]:
        actions = split_team(actions, self.single_action_space, self.batched, self.num_envs)
        never = torch.zeros(self.num_envs, dtype=torch.bool, device=self.batched.torch_device)
        if self.batched.finished.all():
            return self._handed_out(
                (self.batched.reset(), never.double(), never, never.clone(), {})
            )
        step = self.batched.step(actions)
        means = team_means(step.info)
        info = means | {f"_{key}": ~never for key in means}
        rewards = counted(step.rewards, step).mean(-1).double()
        return self._handed_out((step.observations, rewards, never, step.truncated, info))

    def action_masks(self) -> Any:
        """For each environment, its agents' masks side by side."""
        return self._handed_out(self.batched.action_masks().flatten(1))

    def _handed_out(self, tensors: Any) -> Any:
        return tensors if self.tensors else map_tree(lambda each: each.numpy(force=True), tensors)

    def render(self) -> Any:
        return self.batched.render()

    def close_extras(self, **kwargs: Any) -> None:
        self.batched.close()
