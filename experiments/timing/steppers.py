"""Environments that step for as long as they are timed, through each interface."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from cflenv.envs.batched import BatchedEnv
from cflenv.envs.multi_agent import CFLParallelEnv
from cflenv.envs.sb3 import CFLVecEnv
from cflenv.envs.single import CFLEnv
from cflenv.envs.vector import CFLVectorEnv
from cflenv.experiments.timing.stopwatch import Side, side
from cflenv.scenario import Scenario, ScenarioLike, load_scenario

ADAPTERS = {"batched": (1, 32), "sb3": (1, 32), "vector": (1, 32), "single": (1,), "parallel": (1,)}
"""Each interface, and the numbers of networks that it is timed with."""


def stepper(
    scenario: ScenarioLike, num_networks: int, adapter: str = "batched", torch_device: str = "cpu"
) -> Side:
    """Each device asks its nearest three. Resets and final tests are part of the time."""
    scenario = load_scenario(scenario)
    network = scenario.network
    scores = np.linspace(1, -1, network.num_neighbors, dtype=np.float32)
    actions = np.tile(scores, (num_networks, scenario.num_agents, 1))
    if adapter == "batched":
        return side(
            _batched(BatchedEnv(scenario, num_networks, torch_device=torch_device), actions)
        )
    if adapter == "sb3":
        rows = CFLVecEnv(scenario, num_networks)
        rows.seed(0)
        rows.reset()
        return side(partial(rows.step, actions.reshape(-1, len(scores))))
    if adapter == "vector":
        vector = CFLVectorEnv(num_networks, scenario)
        vector.reset(seed=0)
        return side(partial(vector.step, actions))
    if adapter == "single":
        return side(_resetting(CFLEnv(scenario), actions[0]))
    team = CFLParallelEnv(scenario)
    return side(_resetting(team, dict(zip(team.possible_agents, actions[0], strict=True))))


def _batched(env: BatchedEnv, actions: np.ndarray) -> Callable[[], None]:
    scores = torch.from_numpy(actions).to(env.simulation.torch_device)
    env.reset(0)

    def step() -> None:
        env.step(scores)
        if env.finished.any():
            env.reset()

    return step


def _resetting(env: Any, action: Any) -> Callable[[], None]:
    env.reset(seed=0)

    def step() -> None:
        env.step(action)
        if env.batched.finished.any():
            env.reset()

    return step


def crowd(num_devices: int) -> Scenario:
    """``small`` with more devices, at the same density and share of attackers."""
    network = {
        "num_honest": num_devices - num_devices // 3,
        "num_byzantine": num_devices // 3,
        "radius_m": 1000 * (num_devices / 12) ** 0.5,
    }
    return load_scenario("small", {"network": network})
