"""The batched environment that can show its episodes."""

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.error import ResetNeeded

from cflenv.common.names import unknown
from cflenv.envs.batched import BatchedEnv, Observations, Seeds, Step
from cflenv.envs.recording import EpisodeRecorder
from cflenv.scenario import ScenarioLike

if TYPE_CHECKING:
    from cflenv.envs.drawing import Canvas

RENDER_METADATA: dict[str, Any] = {"render_modes": ["human", "rgb_array"], "render_fps": 8}


class VisibleEnv(BatchedEnv):
    """The adapters' environment. A render mode costs a test of all models in every round."""

    def __init__(
        self,
        scenario: ScenarioLike,
        num_networks: int,
        render_mode: str | None,
        torch_device: str | torch.device,
    ) -> None:
        if render_mode not in (None, *RENDER_METADATA["render_modes"]):
            raise ValueError(unknown("render_mode", render_mode, RENDER_METADATA["render_modes"]))
        super().__init__(scenario, num_networks, torch_device=torch_device)
        self.render_mode = render_mode
        self._recorder: EpisodeRecorder | None = None
        self._canvas: Canvas | None = None

    def reset(self, seed: Seeds = None, mask: Any = None) -> Observations:
        observations = super().reset(seed, mask)
        if self.render_mode:
            self._recorder = EpisodeRecorder(self)
        if self.render_mode == "human":
            self.render()
        return observations

    def step(self, actions: Any) -> Step:
        before, step = self.groups, super().step(actions)
        if self._recorder:
            self._recorder.record(before, step)
        if self.render_mode == "human":
            self.render()
        return step

    def render(self) -> tuple[np.ndarray, ...] | None:
        """An image ``[height, width, 3]`` per network, or else the first network in a window."""
        if self.render_mode is None:
            warnings.warn("nothing is drawn, since no render_mode was given", stacklevel=3)
            return None
        if self._recorder is None:
            raise ResetNeeded("call reset() before render()")
        if self._canvas is None:
            # Matplotlib is slow to import, and training has no use for it.
            from cflenv.envs.drawing import Canvas

            self._canvas = Canvas(self.scenario, in_window=self.render_mode == "human")
        if self.render_mode == "human":
            self._canvas.show(self._recorder.picture(0), 1 / RENDER_METADATA["render_fps"])
            return None
        return tuple(
            self._canvas.image(self._recorder.picture(n)) for n in range(self.num_networks)
        )

    def render_first(self) -> np.ndarray | None:
        images = self.render()
        return images[0] if images else None

    def close(self) -> None:
        if self._canvas is not None:
            self._canvas.close()
        self._canvas = None

    def __getstate__(self) -> dict[str, Any]:
        """A copy draws on a canvas of its own."""
        return vars(self) | {"_canvas": None}
