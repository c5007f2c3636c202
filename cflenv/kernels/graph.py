"""Who is near whom. These fill several arrays, so they allocate their own."""

from typing import Any

import numpy as np

from cflenv.kernels.switch import Kernel


@Kernel
def nearest_neighbors(position_m: Any, present: Any, device_id: Any, tie_m2: float, k: int) -> Any:
    device = np.empty((*present.shape, k), np.int64)
    exists, mutual = np.empty(device.shape, np.bool_), np.zeros(device.shape, np.bool_)
    reverse, best, order = np.empty_like(device), np.empty(k), np.empty(present.shape[1])
    for network in range(len(present)):
        x_m, y_m = position_m[network].T.astype(np.float64).copy()
        handicap = np.where(present[network], tie_m2 * device_id[network], np.inf)
        for me, row in enumerate(device[network]):
            for other in range(len(order)):
                order[other] = (
                    (x_m[me] - x_m[other]) ** 2 + (y_m[me] - y_m[other]) ** 2 + handicap[other]
                )
            row[:], best[:], order[me] = me, np.inf, np.inf
            for other in range(len(order) * present[network, me]):
                slot = k
                while slot and order[other] < best[slot - 1]:
                    slot -= 1
                    if slot + 1 < k:
                        row[slot + 1], best[slot + 1] = row[slot], best[slot]
                    row[slot], best[slot] = other, order[other]
        for me, slot in np.ndindex(device.shape[1:]):
            other = device[network, me, slot]
            exists[network, me, slot], reverse[network, me, slot] = other != me, other * k
            for back in range(k * (other != me)):
                if device[network, other, back] == me:
                    mutual[network, me, slot], reverse[network, me, slot] = True, other * k + back
    return device, exists, mutual, reverse.reshape(len(device), -1)


@Kernel
def two_hop_graph(neighbor: Any, present: Any) -> Any:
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
