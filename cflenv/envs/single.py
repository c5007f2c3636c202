"""The Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
import torch

from cflenv.envs.conversion import (
    Arrays,
    counted,
    one_row,
    split_team,
    team_means,
    team_spaces,
    to_arrays,
)
from cflenv.envs.rendering import RENDER_METADATA, VisibleEnv
from cflenv.scenario import ScenarioLike


class CFLEnv(gymnasium.Env[Arrays, Any]):
    """``cflenv/CFL-v0``: one network, whose agents act as one.

    Observation:
        Each device's two-hop graph, stacked as ``[agents, ...]``; docs/environment.md has the keys.
    Action:
        ``[agents, k]``: each device's score in [-1, 1] for each of its neighbors.
        docs/actions.md has the other kinds.
    Reward:
        The honest devices' mean. ``info`` holds the means of its terms and of the measurements.
    Start:
        New places, data and initial model, after one local step.
    End:
        Truncation after ``num_rounds`` rounds, with the test results in ``info``.

    Args:
        scenario: A scenario, a preset's name or the path of a TOML file.
        render_mode: ``"rgb_array"`` for images from ``render()``, or ``"human"`` for a window.
        torch_device: Where the simulation runs.
    """

    metadata: dict[str, Any] = dict(RENDER_METADATA)  # noqa: RUF012

    def __init__(
        self,
        scenario: ScenarioLike = "small",
        render_mode: str | None = None,
        torch_device: str | torch.device = "cpu",
    ) -> None:
        self.batched = VisibleEnv(scenario, 1, render_mode, torch_device)
        self.render_mode = render_mode
        self.observation_space, self.action_space = team_spaces(self.batched)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Arrays, dict[str, Any]]:
        super().reset(seed=seed)
        return one_row(to_arrays(self.batched.reset(seed)), 0), {}

    def step(self, action: Any) -> tuple[Arrays, float, bool, bool, dict[str, Any]]:
        step = self.batched.step(split_team(action, self.action_space, self.batched))
        info = {key: float(value[0]) for key, value in team_means(step.info).items()}
        observation = one_row(to_arrays(step.observations), 0)
        return (
            observation,
            float(counted(step.rewards, step).mean()),
            False,
            bool(step.truncated),
            info,
        )

    def action_masks(self) -> np.ndarray:
        """The agents' masks side by side."""
        return self.batched.action_masks().flatten().numpy(force=True)

    def render(self) -> Any:
        return self.batched.render_first()

    def close(self) -> None:
        self.batched.close()
