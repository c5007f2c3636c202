"""The graph of a device's neighbors and theirs, packed into a fixed number of nodes."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.common.kernels import arrays, compilable, kernel
from cflenv.common.tensors import take
from cflenv.network.graph import Peers, own_rows


def two_hop_graph(neighbors: Peers, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each node's device, the mask, and who is among the k nearest of nodes 0 to k."""
    if not compilable(present):
        return _in_torch(neighbors, present)
    device, mask, adjacency = map(torch.from_numpy, _compiled(*arrays(neighbors.device, present)))
    return device, mask, adjacency


def _in_torch(neighbors: Peers, present: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    num_networks, num_honest = present.shape
    _, num_devices, k = neighbors.device.shape
    first_hop = neighbors.device[:, :num_honest]
    me = own_rows(first_hop).expand(num_networks, -1, -1)
    # An empty slot holds its owner, who is earlier in this list: it counts as a repeat.
    listed = torch.cat([me, first_hop, take(neighbors.device, first_hop).flatten(2)], -1)
    place = torch.arange(listed.shape[-1], device=listed.device).expand_as(listed)
    first_place = listed.new_empty(num_networks, num_honest, num_devices)
    first_place.scatter_reduce_(-1, listed, place, "amin", include_self=False)
    first_place = first_place.gather(-1, listed)

    is_new = first_place == place
    packed = (is_new | (place <= k)).cumsum(-1) - 1
    node = packed.gather(-1, first_place)
    device = me.expand_as(listed).scatter(-1, node, listed)
    mask = (
        torch.zeros(listed.shape, device=listed.device).scatter_(-1, node, 1) * present[..., None]
    )

    has_first = neighbors.exists[:, :num_honest]
    has_second = take(neighbors.exists, first_hop) & has_first[..., None]
    is_edge = torch.cat([has_first[:, :, None], has_second], 2).float()
    adjacency = mask.new_zeros(num_networks, num_honest, 1 + k, listed.shape[-1])
    return device, mask, adjacency.scatter_(-1, node[..., 1:].unflatten(-1, (1 + k, k)), is_edge)


@kernel
def _compiled(neighbor: Any, present: Any) -> Any:
    k = neighbor.shape[2]
    device = np.empty((*present.shape, 1 + k + k * k), np.int64)
    mask = np.zeros(device.shape, np.float32)
    adjacency = np.zeros((*present.shape, 1 + k, 1 + k + k * k), np.float32)
    node_of = np.full(neighbor.shape[1], -1)
    for network, me in np.ndindex(present.shape):
        nodes, count = device[network, me], 1
        nodes[:], node_of[me], mask[network, me, 0] = me, 0, present[network, me]
        for row in range(1 + k):
            for other in neighbor[network, nodes[row]]:
                if mask[network, me, row] and other != nodes[row]:
                    if node_of[other] < 0:
                        nodes[count], node_of[other], mask[network, me, count] = other, count, 1
                        count += 1
                    adjacency[network, me, row, node_of[other]] = 1
            count = max(count, 1 + k)
        for other in nodes:
            node_of[other] = -1
    return device, mask, adjacency
