"""The PettingZoo environments."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec
from torch import Tensor

from cflenv.envs.conversion import Arrays, device_infos, one_row, to_rows
from cflenv.envs.rendering import RENDER_METADATA, VisibleEnv
from cflenv.scenario import ScenarioLike, load_scenario

Infos = dict[str, dict[str, Any]]


class CFLParallelEnv(ParallelEnv):  # type: ignore[misc]
    """One network, whose agents are named ``agent_0`` and so on.

    Observation, action, reward, start and end are those of one device in ``cflenv/CFL-v0``.
    Where an action is one of several options, observations also hold an ``action_mask``.

    Args:
        scenario: A scenario, a preset's name or the path of a TOML file.
        max_cycles: PettingZoo's name for the scenario's ``num_rounds``.
        render_mode: ``"rgb_array"`` for images from ``render()``, or ``"human"`` for a window.
        torch_device: Where the simulation runs.
    """

    metadata: dict[str, Any] = {"name": "cflenv_v0", **RENDER_METADATA}  # noqa: RUF012

    def __init__(
        self,
        scenario: ScenarioLike = "small",
        max_cycles: int | None = None,
        render_mode: str | None = None,
        torch_device: str | torch.device = "cpu",
    ) -> None:
        overrides = {} if max_cycles is None else {"num_rounds": max_cycles}
        self.batched = VisibleEnv(load_scenario(scenario, overrides), 1, render_mode, torch_device)
        self.render_mode = render_mode
        # TorchRL makes the names' stem a key, and it keeps "device" for itself.
        self.possible_agents = [f"agent_{row}" for row in range(self.batched.num_agents)]
        self.agents: list[str] = []
        self.state_space = self.batched.state_space
        observed, options = list(self.batched.observation_space.items()), self.batched.action_space
        # For other spaces the key means something else: a 1 would force a bit on.
        if isinstance(options, spaces.Discrete):
            observed.append(("action_mask", spaces.Box(0, 1, (int(options.n),), np.int8)))
        self._observes_mask = isinstance(options, spaces.Discrete)
        # Each agent's spaces are its own, so that seeding one leaves the others alone.
        self.observation_spaces = {a: spaces.Dict(deepcopy(observed)) for a in self.possible_agents}
        self.action_spaces = {a: deepcopy(self.batched.action_space) for a in self.possible_agents}

    def observation_space(self, agent: str) -> spaces.Dict:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Arrays], Infos]:
        observations = self._per_agent(self.batched.reset(seed))
        self.agents = list(self.possible_agents)
        return observations, {agent: {} for agent in self.agents}

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Arrays], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        agents = self.agents
        if not agents:
            raise ResetNeeded("no episode is running: call reset() before step()")
        if odd := set(agents).symmetric_difference(actions):
            raise ValueError(
                f"actions must be given for exactly the agents; check {sorted(map(str, odd))}"
            )
        shape = self.batched.action_space.shape
        for agent in agents:
            if np.shape(actions[agent]) != shape:
                raise ValueError(
                    f"{agent}'s action must have shape {shape}, got {np.shape(actions[agent])}"
                )
        step = self.batched.step([[actions[agent] for agent in agents]])
        truncated = bool(step.truncated)
        if truncated:
            self.agents = []
        return (
            self._per_agent(step.observations),
            dict(zip(agents, step.rewards[0].tolist(), strict=True)),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, truncated),
            dict(zip(agents, device_infos(step.info), strict=True)),
        )

    def action_masks(self) -> dict[str, np.ndarray]:
        masks = self.batched.action_masks()[0].numpy(force=True)
        return dict(zip(self.possible_agents, masks, strict=True))

    def state(self) -> np.ndarray:
        return self.batched.state()[0].numpy(force=True)

    def render(self) -> Any:
        return self.batched.render_first()

    def close(self) -> None:
        self.batched.close()

    def _per_agent(self, observations: dict[str, Tensor]) -> dict[str, Arrays]:
        if self._observes_mask:
            observations = observations | {"action_mask": self.batched.action_masks().char()}
        rows = to_rows(observations)
        return {agent: one_row(rows, row) for row, agent in enumerate(self.possible_agents)}


parallel_env = CFLParallelEnv


def aec_env(*args: Any, **kwargs: Any) -> AECEnv:
    """:class:`CFLParallelEnv` with agents that act in turn."""
    return parallel_to_aec(CFLParallelEnv(*args, **kwargs))
