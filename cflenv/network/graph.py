"""Tables of who can talk to whom."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv import kernels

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
    def of(cls, device: Tensor, exists: Tensor) -> Peers:
        num_networks, num_devices, num_slots = device.shape
        owner = own_rows(device)
        device = torch.where(exists, device, owner)
        slots = torch.arange(num_slots, dtype=torch.int32, device=device.device).expand_as(device)
        slot_of = slots.new_full((num_networks, num_devices, num_devices), -1)
        slot_back = slot_of.scatter_(2, device, slots).mT.gather(2, device)
        reverse = device * num_slots + slot_back.clamp(min=0)
        return cls(device, exists, exists & (slot_back >= 0), reverse.flatten(1))

    def opposite(self, values: Tensor) -> Tensor:
        """Each link's value at its other end. It means nothing where the slot is not mutual."""
        return values.flatten(1).gather(1, self.reverse).view_as(self.mutual)

    def both(self, wants: Tensor) -> Tensor:
        """The links that both ends want."""
        return self.mutual & wants & self.opposite(wants)

    def sorted_by(self, key: Tensor) -> Peers:
        """The same peers, with each device's slots in rising order of ``key``."""
        order = key.argsort(dim=-1, stable=True)
        return Peers.of(self.device.gather(-1, order), self.exists.gather(-1, order))


def own_rows(link_tensor: Tensor) -> Tensor:
    """Each device's row, ``[devices, 1]``, to broadcast against a link tensor."""
    return torch.arange(link_tensor.shape[1], device=link_tensor.device)[:, None]


def nearest_neighbors(position_m: Tensor, present: Tensor, device_id: Tensor, k: int) -> Peers:
    """The k nearest present devices, nearest first. An absent device has none."""
    if kernels.graph.nearest_neighbors.accepts(position_m):
        inputs = position_m, present, device_id, _TIE_BREAK_M2, k
        return Peers(*kernels.graph.nearest_neighbors(*inputs))
    x_m, y_m = position_m.double().mT.contiguous().unbind(1)
    handicap = torch.where(present, _TIE_BREAK_M2 * device_id.double(), torch.inf)
    east_m, north_m = x_m[..., None] - x_m[:, None], y_m[..., None] - y_m[:, None]
    order = east_m.square_().addcmul_(north_m, north_m).add_(handicap[:, None])
    order.diagonal(dim1=1, dim2=2).fill_(torch.inf)
    if order.shape[-1] < k:
        order = pad(order, (0, k - order.shape[-1]), value=torch.inf)
    nearness, device = order.topk(k, largest=False)
    return Peers.of(device, (nearness < torch.inf) & present[..., None])
