"""The bandwidth of a scenario that leaves it unset."""

import torch

from cflenv.network.radio import Radio
from cflenv.scenario import Scenario

# The median distance to the third nearest device in the presets' disc.
PRESET_DISTANCE_M = 450.0


def sized_radio(scenario: Scenario, num_weights: int) -> Radio:
    """At p_max a typical link then carries as many bits per weight as it does in the preset."""
    radio, network = scenario.radio, scenario.network
    distance_m = None if radio.bandwidth_hz else scenario.mobility.neighbor_distance_m(network)
    if distance_m is None:
        return radio.sized(num_weights)
    gain = scenario.channel.path_gain(
        torch.tensor([PRESET_DISTANCE_M, distance_m], dtype=torch.float64)
    )
    num_links, unstretched = network.num_top_half, radio.sized(num_weights)
    in_preset, here = unstretched.bits_per_hz(
        radio.max_power_w / num_links, gain, num_links
    ).tolist()
    return radio.sized(num_weights, in_preset / here)
