"""Training an edge policy with one pass over each network, in place of one over each device's view.

A device's view holds most of its network, so this saves a factor of about the number of devices.
Both passes give the same result where the view reaches as far as the messages do.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.buffers import DictRolloutBuffer
from stable_baselines3.common.type_aliases import DictRolloutBufferSamples
from torch import Tensor

from cflenv.common.tensors import take
from cflenv.policies.edge.graphs import Observed
from cflenv.policies.edge.policy import EdgePolicy
from cflenv.scenario import Scenario
from cflenv.simulation import Simulation, State

NEIGHBOR_ROW = "neighbor_row"


def allows_whole_pass(scenario: Scenario) -> bool:
    """Whether the agents' own observations hold all that beacons relay."""
    return bool(scenario.observation.num_hops) and all(
        case.num_agents == case.network.num_devices and case.attack.reported_verdicts == "true"
        for case in scenario.cases()
    )


def neighbor_rows(simulation: Simulation, state: State) -> Tensor:
    """The agent in each agent's slots, or −1."""
    rows, peers = simulation.agent_rows(state), state.neighbors
    count = simulation.devices.num_agents
    row = take(state.device_id, peers.device) if rows.shuffled else peers.device
    return rows.from_devices(torch.where(peers.exists & (row < count), row, -1)[:, :count])


class WholeNetworkPolicy(EdgePolicy):
    """Takes rows in groups of ``num_agents``, each a round of one network."""

    def __init__(self, *args: Any, num_agents: int, **kwargs: Any) -> None:
        self.num_agents = num_agents
        super().__init__(*args, **kwargs)

    def _embedded(self, obs: Observed) -> Tensor:
        graphs = self.inputs.networks(obs, obs[NEIGHBOR_ROW], self.num_agents)
        return self.network(graphs).flatten(0, 1)


class WholeNetworkBuffer(DictRolloutBuffer):
    """Its minibatches keep each network's rows of a round together."""

    def __init__(self, *args: Any, num_agents: int, **kwargs: Any) -> None:
        self.num_agents = num_agents
        super().__init__(*args, **kwargs)

    def get(self, batch_size: int | None = None) -> Iterator[DictRolloutBufferSamples]:  # type: ignore[override]
        if not self.generator_ready:
            # The parent flattens its arrays, row by row, as it gives the first batch.
            next(super().get(1))
        places = np.arange(self.n_envs * self.buffer_size)
        groups = places.reshape(-1, self.num_agents, self.buffer_size).swapaxes(1, 2)
        groups = np.random.permutation(groups.reshape(-1, self.num_agents))  # noqa: NPY002
        for batch in np.array_split(groups, max(len(places) // (batch_size or len(places)), 1)):
            yield self._get_samples(batch.ravel())
