"""What the devices know of a state, as the observation part takes it."""

import torch
from torch import Tensor

from cflenv.common.tensors import choose, take
from cflenv.learning.sketch import sketch
from cflenv.network.graph import own_rows
from cflenv.observation import Sketches, Spectrum, Surroundings
from cflenv.simulation.round import Simulation
from cflenv.simulation.state import State


def observe(simulation: Simulation, state: State) -> dict[str, Tensor]:
    """Each agent's observation, ``[networks, agents, ...]``."""
    scenario, observation = simulation.scenario, simulation.scenario.observation
    gain = state.gains.estimate[:, : None if observation.num_hops else scenario.num_agents]
    believed = simulation.adversary.believed_loss(state.update, state.announcement)
    num_links = scenario.action.usual_num_links(scenario.network)
    slanders = scenario.attack.reported_verdicts == "forged"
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
        budget_share=simulation.physical_layer_in(state).budget_share(gain, num_links),
        charge=state.participation.charge,
        neighbor_table=state.neighbor_table,
        round=state.random.round,
        num_rounds=scenario.num_rounds,
        sketches=_sketches(simulation, state) if observation.sketch_size else None,
        spectrum=_spectrum(simulation, state) if observation.spectrum else None,
        slanders=attacking(simulation, state) if slanders else None,
    )
    return simulation.agent_rows(state).from_devices(observation(surroundings))


def attacking(simulation: Simulation, state: State) -> Tensor:
    """The devices that send hostile messages in this round, ``[networks, devices]``."""
    return simulation.byzantine & simulation.scenario.attack.active(state.random.round)[:, None]


def _sketches(simulation: Simulation, state: State) -> Sketches:
    scenario, weights = simulation.scenario, simulation.devices.learner.weights
    size, num_honest = scenario.observation.sketch_size, scenario.network.num_honest
    own = sketch(weights(state.update.message), size)
    if scenario.attack.reported_loss == "forged" or not scenario.network.num_byzantine:
        return Sketches(own, own)
    hostile = sketch(weights(state.announcement.hostile), size)
    sent = torch.cat([own[:, :num_honest], hostile], 1)
    return Sketches(own, choose(attacking(simulation, state), sent, own))


def _spectrum(simulation: Simulation, state: State) -> Spectrum:
    """A device measures every beacon that reaches it, and each names its sender's band."""
    physical_layer, neighbor = simulation.physical_layer_in(state), state.neighbors.device
    if not (num_bands := physical_layer.radio.num_bands):
        nothing = torch.zeros_like(state.gains.estimate)
        return Spectrum(nothing, nothing)
    band, rows = physical_layer.bands(state.random), own_rows(neighbor)
    heard = physical_layer.all_gains(state.motion.position_m, state.random).estimate
    heard = heard.double() * ((rows != rows.T) & state.participation.active[:, None])
    in_band = heard.new_zeros(*band.shape, num_bands)
    in_band.scatter_add_(-1, band[:, None].expand_as(heard), heard)
    its_band, signal = take(band, neighbor), heard.gather(-1, neighbor)
    interference = (in_band.gather(-1, its_band) / signal - 1).clamp_(min=0)
    return Spectrum((its_band + 1) / num_bands, interference.float())
