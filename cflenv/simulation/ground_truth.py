"""What no device knows, for central critics."""

import torch
from gymnasium import spaces
from torch import Tensor

from cflenv.learning.sketch import sketch
from cflenv.observation.scales import (
    MAX_OFFSET,
    bounded,
    box,
    scaled_distance,
    scaled_gain,
    scaled_loss,
)
from cflenv.scenario import Scenario
from cflenv.simulation.round import Simulation
from cflenv.simulation.sensing import attacking
from cflenv.simulation.state import State

_SKETCH_SIZE = 8
STATE_COLUMNS = (
    *("x", "y", "present", "byzantine", "curious", "reported_loss"),
    *("attacking", "rewarded_loss", "battery", "mutual_share", "best_gain", "disagreement"),
    *(f"sketch_{index}" for index in range(_SKETCH_SIZE)),
)
"""What a state holds for each device."""


def state_space(scenario: Scenario) -> spaces.Box:
    return box(-MAX_OFFSET, MAX_OFFSET, len(STATE_COLUMNS) * scenario.network.num_devices + 1)


def central_state(simulation: Simulation, state: State) -> Tensor:
    """Each device's columns, the agents first and in the order of their rows; then the progress."""
    scenario, network = simulation.scenario, simulation.scenario.network
    rows = torch.arange(network.num_devices, device=state.device_id.device)
    weights = simulation.devices.learner.weights(state.update.message)
    offset = weights - weights[:, : network.num_honest].mean(1, keepdim=True)
    mutual = state.neighbors.mutual

    def of_all(values: Tensor) -> Tensor:
        return torch.nn.functional.pad(values, (0, network.num_devices - values.shape[1]))

    columns = torch.broadcast_tensors(
        *(state.motion.position_m / scenario.observation.position_scale_m).unbind(-1),
        state.participation.active,
        simulation.byzantine,
        rows < network.curious_rows,
        scaled_loss(state.announcement.loss),
        attacking(simulation, state),
        of_all(scaled_loss(state.own_loss)),
        of_all(state.participation.charge),
        mutual.float().mean(-1),
        scaled_gain((state.gains.true * mutual).amax(-1)),
        of_all(scaled_distance(offset.norm(dim=-1))),
        *map(of_all, sketch(offset, _SKETCH_SIZE).unbind(-1)),
    )
    progress = state.random.round[:, None] / scenario.num_rounds
    by_device = simulation.agent_rows(state).from_devices(torch.stack(columns, -1))
    return bounded(torch.cat([by_device.flatten(1), progress], 1))
