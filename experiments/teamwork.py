"""PPO for the return of the whole network, with the luck of the episode taken out.

The zip files that SB3 saves of such a model name this module, so it cannot move.
"""

from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictRolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from torch import Tensor

from cflenv.envs.batched import Seeds
from cflenv.envs.sb3 import CFLVecEnv

NUM_TWINS = 2
TEAM_SETTINGS: dict[str, Any] = {"learning_rate": 1e-3, "gamma": 0.95, "gae_lambda": 0.6}
"""What differs from ``PPO_SETTINGS``. The steps are short enough to keep what a teacher taught."""


class TwinEnv(CFLVecEnv):
    """Networks come in pairs, which play the same episode with actions of their own."""

    def _network_seeds(self, seed: int | None) -> Seeds:
        networks = range(self.batched.num_networks)
        return None if seed is None else [seed + network // NUM_TWINS for network in networks]


class TeamBuffer(DictRolloutBuffer):
    """Credits an action with the advantage of its whole network, less the mean of the twins.

    A link helps both of its ends, so a device that learns from its own reward asks too little.
    The sum of the devices' values is in effect a critic that sees the whole network.
    """

    def __init__(
        self, *args: Any, num_honest: int, num_compromised: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.num_agents = num_honest + num_compromised
        self.honest = np.ones((self.buffer_size, self.n_envs), np.float32)

    def compute_returns_and_advantage(self, last_values: Tensor, dones: np.ndarray) -> None:
        super().compute_returns_and_advantage(last_values, dones)
        own = self.advantages.reshape(self.buffer_size, -1, NUM_TWINS, self.num_agents)
        # A compromised agent is no part of the team, and must not be trained to help it.
        honest = self.honest.reshape(own.shape)
        team = (own * honest).sum(-1, keepdims=True)
        own[:] = (team - team.mean(-2, keepdims=True)) * honest


class MarkHonest(BaseCallback):
    """Tells a :class:`TeamBuffer` which of its rows are honest."""

    def _on_step(self) -> bool:
        buffer = self.locals["rollout_buffer"]
        buffer.honest[buffer.pos] = [info.get("honest", 1) for info in self.locals["infos"]]
        return True
