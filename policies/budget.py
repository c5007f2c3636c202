"""Which links a device can afford, by what it observes."""

import torch
from torch import Tensor

from cflenv.network.population import Network
from cflenv.network.quantization import payload_bits
from cflenv.network.radio import Radio
from cflenv.observation import unscaled_power
from cflenv.scenario import ScenarioLike, load_scenario
from cflenv.simulation import Simulation
from cflenv.simulation.bandwidth import sized_radio
from cflenv.simulation.devices import Devices


def cost_factors(scenario: ScenarioLike) -> list[float]:
    """A link's power among 1, 2, ... k links, relative to the one that ``power`` observes."""
    scenario = load_scenario(scenario)
    devices = Devices(scenario, torch.device("cpu"))
    bits = payload_bits(devices.num_values, scenario.radio.bits_per_value)
    return _factors(scenario.network, sized_radio(scenario, devices.num_weights), bits)


def cost_factors_in(simulation: Simulation) -> list[float]:
    """:func:`cost_factors` without loading the data again."""
    radio = simulation.physical_layer.radio
    return _factors(simulation.scenario.network, radio, simulation.payload_bits)


def _factors(network: Network, radio: Radio, bits: int) -> list[float]:
    num_links = torch.arange(1.0, network.num_neighbors + 1).double()
    needed_w = radio.least_power_w(bits, num_links, torch.ones(()))
    return (needed_w / needed_w[network.num_top_half - 1]).tolist()


def affordable(merit: Tensor, wanted: Tensor, power: Tensor, factors: list[float]) -> Tensor:
    """The wanted links, by falling merit, that fit in p_max even if all of them are accepted.

    Args:
        merit: ``[rows, k]``, like the next two.
        wanted: The links to choose from.
        power: As it is observed.
        factors: From :func:`cost_factors`. No more links are chosen than it has entries.
    """
    order = merit.argsort(dim=-1, descending=True, stable=True)
    shares = torch.where(wanted, unscaled_power(power), torch.inf).gather(-1, order)
    next_factor = shares.new_tensor([*factors, torch.inf])
    spent, count, chosen = torch.zeros_like(shares[:, 0]), torch.zeros_like(order[:, 0]), []
    for share in shares.unbind(-1):
        fits = (spent + share) * next_factor[count] <= 1
        spent, count = torch.where(fits, spent + share, spent), count + fits
        chosen.append(fits)
    return torch.empty_like(wanted).scatter_(-1, order, torch.stack(chosen, -1))
