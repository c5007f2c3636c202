"""Refusing a scenario that cannot fit in memory, before anything large is allocated."""

import torch

from cflenv.common.memory import memory_limit
from cflenv.common.tensors import map_tree
from cflenv.simulation.devices import Devices

# Copies of every message that are alive at the peak of a step, of every batch and its activations,
# and of each sample's gradient.
_MESSAGE_COPIES = 10
_TAILORED_COPIES = 4
_WEIGHED_COPIES = 3
_BATCH_COPIES = 4
_GRADIENT_COPIES = 5


def bytes_per_network(devices: Devices) -> int:
    """About the most memory that a step takes."""
    scenario = devices.scenario
    network = scenario.network
    num_slots = scenario.links.num_slots(network)
    width = scenario.clock.inbox_width(num_slots, network.num_devices)
    num_nodes = 1 + network.num_neighbors + network.num_neighbors**2
    has_replicas = scenario.compression.keeps_replicas
    values_per_device = (
        _MESSAGE_COPIES * devices.num_values
        + _WEIGHED_COPIES * width * devices.num_values * ("weights" in scenario.action.controls)
        + _values_to_learn(devices)
        + (network.num_devices + _WEIGHED_COPIES * width) * devices.num_values * has_replicas
        + 4 * scenario.partition.max_samples
        + 4 * num_nodes * network.num_neighbors
        # Every message of an inbox against every other, and against the neighbor_table.
        + 8 * width**2
        + network.num_devices * (2 * width if scenario.radio.num_bands else 1)
    )
    mail: list[torch.Tensor] = []
    message = torch.empty(1, devices.num_values, device="meta")
    map_tree(mail.append, scenario.clock.no_mail(message, network.num_devices, num_slots))
    num_tailored = network.num_byzantine * width * scenario.attack.tailors
    tailored = _TAILORED_COPIES * num_tailored * devices.num_values
    return 4 * (network.num_devices * values_per_device + tailored) + 3 * sum(
        each.nbytes for each in mail
    )


def _values_to_learn(devices: Devices) -> int:
    """What one device holds while it trains and is scored, besides its messages."""
    data, learner = devices.scenario.data, devices.learner
    architecture, num_features = devices.objective.architecture, devices.task.test.inputs.shape[-1]
    num_samples = _BATCH_COPIES * learner.samples_per_round + data.num_adapted_on
    num_passed = max(_BATCH_COPIES * learner.batch_size, data.num_scored)
    # To send a precision too, a learner needs each sample's gradient.
    num_gradients = (
        _GRADIENT_COPIES * learner.batch_size * (devices.num_values > devices.num_weights)
    )
    return num_samples * num_features + architecture.num_working_values(num_passed, num_gradients)


def check_fits(devices: Devices, num_networks: int, torch_device: torch.device) -> None:
    needed = num_networks * bytes_per_network(devices)
    if torch_device.type == "cuda":
        total, source = torch.cuda.mem_get_info(torch_device)[1], "the GPU"
    else:
        total, source = memory_limit()
    if needed > total:
        raise MemoryError(
            f"{num_networks} × {devices.scenario.network.num_devices} devices with messages of "
            f"{devices.num_values:,} values need about {needed / 1e9:,.1f} GB, but {source} allows "
            f"{total / 1e9:.1f} GB; use fewer networks or devices, or a smaller model or batch"
        )
