"""Which links a device can afford, by what it observes."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.envs.batched import BatchedEnv
from cflenv.network.radio import Radio
from cflenv.observation import unscaled_power
from cflenv.scenario import Scenario, ScenarioLike, load_scenario
from cflenv.simulation import Simulation, State
from cflenv.simulation.bandwidth import sized_radio
from cflenv.simulation.devices import Devices


def cost_factors(scenario: ScenarioLike) -> list[float]:
    """A link's power among 1, 2, ... k links, relative to the one that ``power`` observes.

    Under ``[vary]`` they are those of a middling training episode.
    """
    scenario = load_scenario(scenario).cases()[0]
    devices = Devices(scenario, torch.device("cpu"))
    bits = devices.payload_bits
    return _factors(scenario, sized_radio(scenario, devices.num_weights), bits).tolist()


def cost_factors_in(simulation: Simulation) -> list[float]:
    """:func:`cost_factors` without loading the data again."""
    radio = simulation.physical_layer.radio
    return _factors(simulation.scenario, radio, simulation.payload_bits).tolist()


def cost_factors_by_row(env: BatchedEnv) -> Tensor:
    """Those of each agent's own radio in the present episodes, ``[rows, k]``."""

    def read(simulation: Simulation, state: State) -> Tensor:
        radio, scenario = simulation.physical_layer_in(state).radio, simulation.scenario
        factors = _factors(scenario, radio, simulation.payload_bits, simulation.torch_device)
        return factors.expand(len(state.device_id), env.num_agents, -1)

    return env.inspect(read).flatten(0, 1).cpu()


def _factors(
    scenario: Scenario, radio: Radio, bits: int, torch_device: torch.device | None = None
) -> Tensor:
    network = scenario.network
    num_links = torch.arange(1.0, network.num_neighbors + 1, device=torch_device).double()
    needed_w = radio.least_power_w(bits, num_links, torch.ones(()))
    return needed_w / needed_w[..., scenario.action.usual_num_links(network) - 1, None]


def affordable(merit: Tensor, wanted: Tensor, power: Tensor, factors: Tensor | list[Any]) -> Tensor:
    """The wanted links, by falling merit, that fit in p_max even if all of them are accepted.

    Args:
        merit: ``[rows, k]``, like the next two.
        wanted: The links to choose from.
        power: As it is observed.
        factors: From :func:`cost_factors`, or such for each row. No more links are chosen than it
            has entries.
    """
    order = merit.argsort(dim=-1, descending=True, stable=True)
    shares = torch.where(wanted, unscaled_power(power), torch.inf).gather(-1, order)
    next_factor = pad(
        torch.as_tensor(factors, dtype=shares.dtype, device=shares.device), (0, 1), value=torch.inf
    )
    # A replay shows a policy fewer rows than the environment has.
    next_factor = torch.atleast_2d(next_factor)[: len(shares)].expand(len(shares), -1)
    spent, count, chosen = torch.zeros_like(shares[:, 0]), torch.zeros_like(order[:, 0]), []
    for share in shares.unbind(-1):
        fits = (spent + share) * next_factor.gather(-1, count[:, None])[:, 0] <= 1
        spent, count = torch.where(fits, spent + share, spent), count + fits
        chosen.append(fits)
    return torch.empty_like(wanted).scatter_(-1, order, torch.stack(chosen, -1))
