"""The graph of a device's neighbors and theirs, packed into a fixed number of nodes."""

import torch
from torch import Tensor

from cflenv import kernels
from cflenv.common.tensors import take
from cflenv.network.graph import Peers, own_rows


def two_hop_graph(neighbors: Peers, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each node's device, the mask, and who is among the k nearest of nodes 0 to k."""
    if kernels.graph.two_hop_graph.accepts(present):
        device, mask, adjacency = kernels.graph.two_hop_graph(neighbors.device, present)
        return device, mask, adjacency
    num_networks, num_agents = present.shape
    _, num_devices, k = neighbors.device.shape
    first_hop = neighbors.device[:, :num_agents]
    me = own_rows(first_hop).expand(num_networks, -1, -1)
    # An empty slot holds its owner, who is earlier in this list: it counts as a repeat.
    listed = torch.cat([me, first_hop, take(neighbors.device, first_hop).flatten(2)], -1)
    place = torch.arange(listed.shape[-1], device=listed.device).expand_as(listed)
    first_place = listed.new_empty(num_networks, num_agents, num_devices)
    first_place.scatter_reduce_(-1, listed, place, "amin", include_self=False)
    first_place = first_place.gather(-1, listed)

    is_new = first_place == place
    packed = (is_new | (place <= k)).cumsum(-1) - 1
    node = packed.gather(-1, first_place)
    device = me.expand_as(listed).scatter(-1, node, listed)
    mask = (
        torch.zeros(listed.shape, device=listed.device).scatter_(-1, node, 1) * present[..., None]
    )

    has_first = neighbors.exists[:, :num_agents]
    has_second = take(neighbors.exists, first_hop) & has_first[..., None]
    is_edge = torch.cat([has_first[:, :, None], has_second], 2).float()
    adjacency = mask.new_zeros(num_networks, num_agents, 1 + k, listed.shape[-1])
    return device, mask, adjacency.scatter_(-1, node[..., 1:].unflatten(-1, (1 + k, k)), is_edge)
