"""The records of other devices' links, as beacons relay them over several hops."""

from collections.abc import Mapping

import torch
from gymnasium import spaces
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.tensors import take
from cflenv.network.multi_hop import multi_hop_graph
from cflenv.observation.scales import MAX_OFFSET, bounded, box, id_box, scaled_loss
from cflenv.observation.surroundings import Surroundings

EDGE = "edge_"
"""Before the key of a link's feature, it names that feature of every node's links."""

# What a device thinks of a neighbor. Heard by that neighbor, it would tell it that it attacks.
_JUDGMENTS = ("distance", "verdict", "acceptance", "sketch_distance")
_VERDICTS = ("verdict", "acceptance")


def relayed_space(
    links: Mapping[str, tuple[float, float]], num_nodes: int, k: int
) -> dict[str, spaces.Box]:
    return {
        "node_id": id_box(num_nodes),
        "node_position": box(-MAX_OFFSET, MAX_OFFSET, num_nodes, 2),
        "node_loss": box(0, 1, num_nodes),
        f"{EDGE}target": id_box(num_nodes, k, high=num_nodes - 1),
        **{EDGE + name: box(*bounds, num_nodes, k) for name, bounds in links.items()},
    }


def relayed(
    near: Surroundings, links: dict[str, Tensor], num_hops: int, num_nodes: int, scale_m: float
) -> dict[str, Tensor]:
    """``links`` holds every device's own features of its links, ``[networks, devices, k]``."""
    agents = slice(near.num_agents)
    device, exists, target = multi_hop_graph(
        near.neighbors, near.present[:, agents], num_hops, num_nodes
    )
    offset_m = take(near.position_m, device) - near.position_m[:, agents, None]
    loss = take(near.reported_loss, device)
    loss[..., 0] = near.training_loss
    found = {
        "node_id": torch.where(exists, take(near.device_id, device), -1),
        "node_position": bounded(offset_m.div_(scale_m)),
        "node_loss": scaled_loss(loss).mul_(exists),
        f"{EDGE}target": target,
    }
    # Padding reads a blank row that is added after the last device.
    row, to_me = torch.where(exists, device, len(near.present[0])), target == 0
    for name, told in _broadcast(links, near.slanders).items():
        own, edges = links[name][:, agents], take(pad(told, (0, 0, 0, 1)), row)
        if name in _JUDGMENTS:
            mirrored = pad(own, (1, num_nodes - 1 - own.shape[-1]))[..., None]
            edges = torch.where(to_me, mirrored, edges)
            edges[:, :, 0] = own
        found[EDGE + name] = edges
    return found


def _broadcast(links: dict[str, Tensor], slanders: Tensor | None) -> dict[str, Tensor]:
    if slanders is None or "verdict" not in links:
        return links
    lies = slanders[..., None] & (links.get("recency", links["linked"]) > 0)
    return links | {
        name: torch.where(lies, 1 - links[name], links[name]) for name in _VERDICTS if name in links
    }
