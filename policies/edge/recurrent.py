"""The edge policy with a memory of each neighbor, for sb3-contrib's ``RecurrentPPO``."""

from typing import Any

import torch
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor

from cflenv.policies.edge.graphs import Observed
from cflenv.policies.edge.memory import Memory, NeighborMemory
from cflenv.policies.edge.policy import EdgeActorCritic


class RecurrentEdgePolicy(EdgeActorCritic, RecurrentActorCriticPolicy):
    """:class:`EdgePolicy`, with a learned note on each neighbor that follows its ``neighbor_id``.

    It takes the same arguments. Its weights, too, fit any k and any number of devices.
    """

    memory_width = NeighborMemory.num_outputs

    def _build(self, lr_schedule: Schedule) -> None:
        # RecurrentPPO sizes its buffers by the attribute of this name.
        memory = NeighborMemory(self.width + self.inputs.num_own)
        self.lstm_actor: Any = memory
        self.lstm_hidden_state_shape = (memory.num_layers, 1, memory.hidden_size)
        super()._build(lr_schedule)

    def forward(  # type: ignore[override]
        self, obs: Any, lstm_states: RNNStates, episode_starts: Tensor, deterministic: bool = False
    ) -> tuple[Tensor, Tensor, Tensor, RNNStates]:
        self._refuse_normalized(obs)
        slots, memory = self._recalled(obs, lstm_states.pi, episode_starts)
        distribution = self._distribution(slots, obs)
        actions = distribution.get_actions(deterministic)
        log_prob = distribution.log_prob(actions)
        return actions, self._values(slots), log_prob, RNNStates(memory, memory)

    def evaluate_actions(  # type: ignore[override]
        self, obs: Any, actions: Tensor, lstm_states: RNNStates, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        slots, _ = self._recalled(obs, lstm_states.pi, episode_starts)
        distribution = self._distribution(slots, obs)
        return self._values(slots), distribution.log_prob(actions), distribution.entropy()

    def get_distribution(  # type: ignore[override]
        self, obs: Any, lstm_states: Memory, episode_starts: Tensor
    ) -> tuple[Distribution, Memory]:
        self._refuse_normalized(obs)
        slots, memory = self._recalled(obs, lstm_states, episode_starts)
        return self._distribution(slots, obs), memory

    def predict_values(  # type: ignore[override]
        self, obs: Any, lstm_states: Memory, episode_starts: Tensor
    ) -> Tensor:
        return self._values(self._recalled(obs, lstm_states, episode_starts)[0])

    def _recalled(self, obs: Observed, memory: Memory, starts: Tensor) -> tuple[Tensor, Memory]:
        slots, ids = self._slots(obs), obs["neighbor_id"].long()
        # A note that changes only with a message lasts by itself.
        is_news = obs["linked"] > 0 if "linked" in self.observations else ids >= 0
        notes, memory = self.lstm_actor(slots, ids, is_news, memory, starts)
        return torch.cat([slots, notes], -1), memory
