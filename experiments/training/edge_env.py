"""The environment as ``train`` shows it to an edge policy."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor

from cflenv.common.tensors import take
from cflenv.envs.conversion import Arrays
from cflenv.envs.sb3 import CFLVecEnv
from cflenv.experiments.training.whole_networks import NEIGHBOR_ROW, neighbor_rows
from cflenv.observation.scales import id_box
from cflenv.reward import Costs
from cflenv.simulation import Simulation, State

# About how many rounds a fall in the loss lasts, while a cost is paid once.
_LASTING_ROUNDS = 6.0


class EdgeTrainingEnv(VecEnvWrapper):
    """Gives only what the policy reads, and pays for what the round's links did to the loss.

    The reward's loss term is mostly what earlier rounds and local training left, which is noise to
    this round's action. Here the term that an agent would have had without links is taken off.

    Args:
        venv: The environment.
        keys: The observations to pass on, as far as it has them.
        neighbor_share: How much of each neighbor's reward an agent gets besides its own.
    """

    venv: CFLVecEnv

    def __init__(self, venv: CFLVecEnv, keys: Iterable[str], neighbor_share: float) -> None:
        offered = venv.batched.observation_space.spaces
        self.keys = [key for key in keys if key in offered]
        rows = id_box(venv.batched.scenario.network.num_neighbors)
        super().__init__(
            venv, spaces.Dict({key: offered[key] for key in self.keys} | {NEIGHBOR_ROW: rows})
        )
        self.neighbor_share = neighbor_share

    def reset(self) -> Arrays:
        return self._seen(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        alone, rows = self.venv.batched.inspect(_loss_term_alone).cpu(), self._neighbor_rows
        observations, self._rewards, dones, infos = self.venv.step_wait()
        term = torch.tensor([info.get("reward_loss", 0.0) for info in infos]).view_as(alone)
        paid = torch.tensor(self._rewards).view_as(alone) - term + _LASTING_ROUNDS * (term - alone)
        # A compromised agent must not be trained to help the others, nor they to help it.
        honest = torch.tensor([info.get("honest", 1.0) for info in infos]).view_as(alone)
        around = (take(paid * honest, rows.clamp(min=0)) * (rows >= 0)).sum(-1)
        paid = honest * (paid + self.neighbor_share * around)
        for info in infos:
            # Nothing is paid past the last round, so there is no value to bootstrap from.
            info.pop("terminal_observation", None)
        return self._seen(observations), paid.flatten().numpy(), dones, infos

    def get_original_reward(self) -> np.ndarray:
        return self._rewards

    def _seen(self, observations: Any) -> Arrays:
        self._neighbor_rows = self.venv.batched.inspect(neighbor_rows).cpu()
        rows = self._neighbor_rows.flatten(0, 1).numpy()
        return {key: observations[key] for key in self.keys} | {NEIGHBOR_ROW: rows}


def _loss_term_alone(simulation: Simulation, state: State) -> Tensor:
    devices = simulation.devices
    weights = devices.learner.weights(state.update.message[:, : devices.num_agents])
    loss = devices.rewarded_loss(weights, state.device_data, state.random)
    none = torch.zeros_like(loss)
    terms = simulation.scenario.reward(Costs(loss, none, None, none, none, none))
    return simulation.agent_rows(state).from_devices(terms.get("loss", none))
