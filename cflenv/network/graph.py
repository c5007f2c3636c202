"""Tables of who can talk to whom."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.kernels import arrays, compilable, kernel

# Ties in distance go to the lower id: the order of rows would give the roles away.
_TIE_BREAK_M2 = 1e-7


@dataclass(frozen=True)
class Peers:
    """A fixed number of slots per device, each with another device or empty.

    Fields are ``[networks, devices, slots]``.
    """

    device: Tensor  # who is in the slot; an empty slot holds its owner
    exists: Tensor
    mutual: Tensor  # whether that device has a slot for the owner too
    reverse: Tensor  # [networks, devices · slots], where it has, as an index along the same axis

    @classmethod
    def of(cls, device: Tensor, exists: Tensor) -> "Peers":
        num_networks, num_devices, num_slots = device.shape
        owner = own_rows(device)
        device = torch.where(exists, device, owner)
        slots = torch.arange(num_slots, device=device.device).expand_as(device)
        slot_of = device.new_full((num_networks, num_devices, num_devices), -1)
        slot_back = slot_of.scatter_(2, device, slots).mT.gather(2, device)
        reverse = device * num_slots + slot_back.clamp(min=0)
        return cls(device, exists, exists & (slot_back >= 0), reverse.flatten(1))

    def opposite(self, values: Tensor) -> Tensor:
        """Each link's value at its other end. It means nothing where the slot is not mutual."""
        return values.flatten(1).gather(1, self.reverse).view_as(self.mutual)

    def both(self, wants: Tensor) -> Tensor:
        """The links that both ends want."""
        return self.mutual & wants & self.opposite(wants)


def own_rows(link_tensor: Tensor) -> Tensor:
    """Each device's row, ``[devices, 1]``, to broadcast against a link tensor."""
    return torch.arange(link_tensor.shape[1], device=link_tensor.device)[:, None]


def nearest_neighbors(position_m: Tensor, present: Tensor, device_id: Tensor, k: int) -> Peers:
    """The k nearest present devices, nearest first. An absent device has none."""
    if not compilable(position_m):
        return _nearest_in_torch(position_m, present, device_id, k)
    return Peers(*map(torch.from_numpy, _nearest(*arrays(position_m, present, device_id), k)))


def _nearest_in_torch(position_m: Tensor, present: Tensor, device_id: Tensor, k: int) -> Peers:
    x_m, y_m = position_m.double().unbind(-1)
    order = (x_m[..., None] - x_m[:, None]) ** 2 + (y_m[..., None] - y_m[:, None]) ** 2
    order.add_(device_id[:, None, :].double(), alpha=_TIE_BREAK_M2)
    order.masked_fill_(~(present[:, :, None] & present[:, None, :]), torch.inf)
    order.diagonal(dim1=1, dim2=2).fill_(torch.inf)
    if order.shape[-1] < k:
        order = pad(order, (0, k - order.shape[-1]), value=torch.inf)
    nearness, device = order.topk(k, largest=False)
    return Peers.of(device, nearness < torch.inf)


@kernel
def _nearest(position_m: Any, present: Any, device_id: Any, k: int) -> Any:
    device = np.empty((*present.shape, k), np.int64)
    exists, mutual = np.empty(device.shape, np.bool_), np.zeros(device.shape, np.bool_)
    reverse, best, order = np.empty_like(device), np.empty(k), np.empty(present.shape[1])
    for network in range(len(present)):
        x_m, y_m = position_m[network].T.astype(np.float64).copy()
        handicap = np.where(present[network], _TIE_BREAK_M2 * device_id[network], np.inf)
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
