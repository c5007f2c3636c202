"""What no device knows, for central critics."""

import torch
from gymnasium import spaces
from torch import Tensor

from cflenv.observation import MAX_OFFSET, box, scaled_loss
from cflenv.scenario import Scenario
from cflenv.simulation.round import Simulation
from cflenv.simulation.state import State


def state_space(scenario: Scenario) -> spaces.Box:
    return box(-MAX_OFFSET, MAX_OFFSET, 6 * scenario.network.num_devices + 1)


def central_state(simulation: Simulation, state: State) -> Tensor:
    scenario = simulation.scenario
    rows = torch.arange(scenario.network.num_devices, device=state.device_id.device)
    columns = torch.broadcast_tensors(
        *(state.motion.position_m / scenario.observation.position_scale_m).unbind(-1),
        state.participation.active,
        simulation.byzantine,
        rows < scenario.network.curious_rows,
        scaled_loss(state.announcement.loss),
    )
    progress = state.random.round[:, None] / scenario.num_rounds
    by_device = simulation.agent_rows(state).from_devices(torch.stack(columns, -1))
    return torch.cat([by_device.flatten(1), progress], 1).clamp(-MAX_OFFSET, MAX_OFFSET)
