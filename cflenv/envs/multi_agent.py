"""The PettingZoo environments."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from gymnasium.vector.utils import batch_space
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils import parallel_to_aec
from torch import Tensor

from cflenv.envs.attackers import Attackers, open_level
from cflenv.envs.conversion import device_infos, one_row, to_rows
from cflenv.envs.rendering import RENDER_METADATA, VisibleEnv
from cflenv.scenario import ScenarioLike, load_scenario

Infos = dict[str, dict[str, Any]]


class CFLParallelEnv(ParallelEnv):  # type: ignore[misc]
    """One network, whose agents are named ``agent_0`` and so on.

    Observation, action, reward, start and end are those of one device in ``cflenv/CFL-v0``.
    Where an action is one of several options, observations also hold an ``action_mask``.

    With ``attack.kind = "agent"`` and no ``attack.attacker``, a second team plays too:
    ``attacker_0`` and so on. Each has k rows of ``attacker_env``, one per neighbor, and its reward.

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
        self.defenders = [f"agent_{row}" for row in range(self.batched.num_agents)]
        self.agents: list[str] = []
        self.state_space = self.batched.state_space
        observed, options = list(self.batched.observation_space.items()), self.batched.action_space
        # For other spaces the key means something else: a 1 would force a bit on.
        if isinstance(options, spaces.Discrete):
            observed.append(("action_mask", spaces.Box(0, 1, (int(options.n),), np.int8)))
        self._observes_mask = isinstance(options, spaces.Discrete)
        # Each agent's spaces are its own, so that seeding one leaves the others alone.
        self.observation_spaces: dict[str, spaces.Space[Any]] = {
            a: spaces.Dict(deepcopy(observed)) for a in self.defenders
        }
        self.action_spaces = {a: deepcopy(self.batched.action_space) for a in self.defenders}
        self._team = Attackers(self.batched) if open_level(self.batched.scenario) else None
        self.attackers: list[str] = []
        if self._team:
            _, num_attackers, k = self._team.shape
            self.attackers = [f"attacker_{row}" for row in range(num_attackers)]
            for name in self.attackers:
                self.observation_spaces[name] = batch_space(self._team.sight_space, k)
                self.action_spaces[name] = batch_space(self._team.move_space, k)
        self.possible_agents = [*self.defenders, *self.attackers]

    def observation_space(self, agent: str) -> spaces.Space[Any]:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], Infos]:
        observations = self._per_agent(self.batched.reset(seed))
        self.agents = list(self.possible_agents)
        self._harm = float(self._team.harm()) if self._team else 0.0
        return observations, {agent: {} for agent in self.agents}

    def step(
        self, actions: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        agents = self.agents
        if not agents:
            raise ResetNeeded("no episode is running: call reset() before step()")
        if odd := set(agents).symmetric_difference(actions):
            raise ValueError(
                f"actions must be given for exactly the agents; check {sorted(map(str, odd))}"
            )
        for agent in agents:
            if np.shape(actions[agent]) != (shape := self.action_spaces[agent].shape):
                raise ValueError(
                    f"{agent}'s action must have shape {shape}, got {np.shape(actions[agent])}"
                )
        if self._team:
            self._team.command([[actions[agent] for agent in self.attackers]])
        step = self.batched.step([[actions[agent] for agent in self.defenders]])
        rewards, infos = step.rewards[0].tolist(), device_infos(step.info)
        if self._team:
            before, self._harm = self._harm, float(self._team.harm())
            rewards += [self._harm - before for _ in self.attackers]
            infos += [{"validation_error": self._harm} for _ in self.attackers]
        truncated = bool(step.truncated)
        if truncated:
            self.agents = []
        return (
            self._per_agent(step.observations),
            dict(zip(agents, rewards, strict=True)),
            dict.fromkeys(agents, False),
            dict.fromkeys(agents, truncated),
            dict(zip(agents, infos, strict=True)),
        )

    def action_masks(self) -> dict[str, np.ndarray]:
        masks = self.batched.action_masks()[0].numpy(force=True)
        return dict(zip(self.defenders, masks, strict=True))

    def state(self) -> np.ndarray:
        return self.batched.state()[0].numpy(force=True)

    def render(self) -> Any:
        return self.batched.render_first()

    def close(self) -> None:
        self.batched.close()

    def _per_agent(self, observations: dict[str, Tensor]) -> dict[str, Any]:
        if self._observes_mask:
            observations = observations | {"action_mask": self.batched.action_masks().char()}
        rows = to_rows(observations)
        seen: dict[str, Any] = {name: one_row(rows, row) for row, name in enumerate(self.defenders)}
        if self._team:
            seen.update(zip(self.attackers, self._team.sights()[0].numpy(force=True), strict=True))
        return seen


parallel_env = CFLParallelEnv


def aec_env(*args: Any, **kwargs: Any) -> AECEnv:
    """:class:`CFLParallelEnv` with agents that act in turn."""
    return parallel_to_aec(CFLParallelEnv(*args, **kwargs))
