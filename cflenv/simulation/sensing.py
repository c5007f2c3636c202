"""What the devices know of a state, as the observation part takes it."""

from torch import Tensor

from cflenv.observation import Surroundings
from cflenv.simulation.round import Simulation
from cflenv.simulation.state import State


def observe(simulation: Simulation, state: State) -> dict[str, Tensor]:
    """Each agent's observation, ``[networks, agents, ...]``."""
    scenario, network = simulation.scenario, simulation.scenario.network
    gain = state.gains.estimate[:, : scenario.num_agents]
    believed = simulation.adversary.believed_loss(state.update, state.announcement)
    surroundings = Surroundings(
        num_agents=scenario.num_agents,
        neighbors=state.neighbors,
        device_id=state.device_id,
        position_m=state.motion.position_m,
        present=state.participation.active,
        reported_loss=state.announcement.loss,
        training_loss=believed[:, : scenario.num_agents],
        usual_loss=state.usual_loss,
        own_loss=state.own_loss,
        gain=gain,
        budget_share=simulation.physical_layer_in(state).budget_share(gain, network.num_top_half),
        charge=state.participation.charge,
        neighbor_table=state.neighbor_table,
        round=state.random.round,
        num_rounds=scenario.num_rounds,
    )
    return simulation.agent_rows(state).from_devices(scenario.observation(surroundings))
