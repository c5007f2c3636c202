"""The devices within some hops of each agent, packed into a fixed number of nodes."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.tensors import take
from cflenv.network.graph import Peers, own_rows


def multi_hop_graph(
    neighbors: Peers, present: Tensor, num_hops: int, num_nodes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each node's device, whether it has one, and the node in each of its slots or else −1.

    Node 0 is the agent and nodes 1 to k are its slots. The others follow in the order of a
    breadth-first search, until ``num_nodes`` are full.
    """
    num_networks, num_agents = present.shape
    _, num_devices, k = neighbors.device.shape
    first_hop = neighbors.device[:, :num_agents]
    me = own_rows(first_hop).expand(num_networks, -1, -1)
    # An empty slot holds its owner, and so does padding: both count as repeats.
    device = torch.cat([me, first_hop], -1)
    # Only the entries that are listed are ever written or read.
    first_place = device.new_empty(num_networks, num_agents, num_devices)
    for hop in range(1, num_hops + 1):
        listed = torch.cat([device, take(neighbors.device, device).flatten(2)], -1)
        place = torch.arange(listed.shape[-1], device=listed.device).expand_as(listed)
        first_place.scatter_reduce_(-1, listed, place, "amin", include_self=False)
        first = first_place.gather(-1, listed)
        if hop == num_hops:
            break
        is_new = (first == place) | (place <= k)
        # Repeats, and whoever does not fit, go to a spare column.
        width = min(listed.shape[-1], num_nodes)
        node = torch.where(is_new, is_new.cumsum(-1) - 1, width).clamp_(max=width)
        device = me.expand(-1, -1, width + 1).scatter(-1, node, listed)[..., :width]

    width = device.shape[-1]
    exists = (first == place)[..., :width] & present[..., None]
    target = first[..., width:].unflatten(-1, (width, k))
    is_edge = take(neighbors.exists, device) & exists[..., None] & (target < width)
    spare = num_nodes - width
    return (
        torch.cat([device, me.expand(-1, -1, spare)], -1),
        pad(exists, (0, spare)),
        pad(torch.where(is_edge, target, -1), (0, 0, 0, spare), value=-1),
    )
