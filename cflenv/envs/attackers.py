"""The attackers' side of a batched environment whose attack is ``agent``."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from cflenv.action import as_actions
from cflenv.attacks.agent import Agent
from cflenv.attacks.moves import MOVE, SIGHTS, Level
from cflenv.common.torch_settings import standard_settings
from cflenv.envs.batched import BatchedEnv
from cflenv.scenario import Scenario
from cflenv.simulation import Simulation, State
from cflenv.simulation.espionage import sights, with_moves


def open_level(scenario: Scenario) -> Level | None:
    """What the attackers know, if they are agents in every episode and no trained one plays."""
    levels = {
        attack.level if isinstance(attack, Agent) and not attack.attacker else None
        for attack in (each.attack for each in scenario.cases())
    }
    return levels.pop() if len(levels) == 1 and scenario.network.num_byzantine else None


class Attackers:
    """Sees and moves for the attackers, toward each of their k neighbors.

    Attributes:
        shape: ``[networks, attackers, k]``.
        sight_space: Of one attacker toward one neighbor, as is ``move_space``.
    """

    def __init__(self, env: BatchedEnv) -> None:
        network = env.scenario.network
        if not (level := open_level(env.scenario)):
            raise ValueError(
                'attackers can be agents only with attack.kind = "agent", no attack.attacker, '
                "one attack.knows for all episodes, and network.num_byzantine above 0"
            )
        self.env = env
        self.shape = env.num_networks, network.num_byzantine, network.num_neighbors
        self.sight_space, self.move_space = (
            spaces.Box(-1, 1, (len(names),), np.float32) for names in (SIGHTS[level], MOVE)
        )

    @standard_settings()
    def sights(self) -> Tensor:
        def read(simulation: Simulation, state: State) -> Tensor:
            return sights(simulation.scenario, state)

        return self.env.inspect(read)

    def command(self, moves: Any) -> None:
        """Set the moves ``[networks, attackers, k, parts]`` for the coming step."""
        checked = as_actions(moves, self.move_space, *self.shape)
        self.env.revise(with_moves, checked.to(self.env.torch_device, torch.float32))

    @standard_settings()
    def harm(self) -> Tensor:
        """The honest devices' mean error on validation data, from 0 to 1, ``[networks]``."""
        return self.env.inspect(_validation_error)


def _validation_error(simulation: Simulation, state: State) -> Tensor:
    devices = simulation.devices
    weights = devices.learner.weights(state.update.start[:, : devices.num_honest])
    data = state.device_data, devices.objective, weights, state.random
    return devices.task.validation_error(*data).mean(1)
