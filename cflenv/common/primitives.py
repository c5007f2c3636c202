"""The passes over whole messages that most of a round's exchange is made of.

None lets an unused slot's values, which may be NaN, into the result.
"""

import numpy as np
import torch
from torch import Tensor

from cflenv import kernels
from cflenv.common.tensors import take
from cflenv.common.types import Inbox


def joined(first: Tensor, second: Tensor) -> Tensor:
    """``torch.cat`` along the devices."""
    both, out = [first, second], None
    if all(each.is_cpu and each.dtype == torch.float32 and not each.requires_grad for each in both):
        # NumPy asks for huge pages, where torch takes a fault for every 4 kB of a large result.
        shape = len(first), first.shape[1] + second.shape[1], *first.shape[2:]
        out = torch.from_numpy(np.empty(shape, np.float32))
    return torch.cat(both, 1, out=out)


def combine(own: Tensor, own_weight: Tensor, inbox: Inbox, weights: Tensor) -> Tensor:
    """``own_weight · own + Σ weights · message`` over the valid slots.

    Args:
        own: ``[networks, devices, values]``.
        own_weight: ``[networks, devices]``.
        inbox: The messages.
        weights: ``[networks, devices, slots]``.
    """
    weights = torch.where(inbox.valid, weights, 0)
    if kernels.messages.combine.accepts(own, own_weight, inbox.pool, weights):
        inputs = own, own_weight, inbox.pool, inbox.row, weights
        return kernels.messages.combine.fill(own.shape, *inputs)
    total = torch.where(own_weight[..., None] != 0, own_weight[..., None] * own, 0)
    for row, weight in zip(inbox.row.unbind(-1), weights[..., None].unbind(-2), strict=True):
        total = total + torch.where(weight != 0, weight * take(inbox.pool, row), 0)
    return total


def distances(point: Tensor, inbox: Inbox) -> Tensor:
    """Each message's Euclidean distance from its receiver's ``point``; infinite where invalid."""
    if kernels.messages.distances.accepts(point, inbox.pool):
        inputs = point, inbox.pool, inbox.row, inbox.valid
        return kernels.messages.distances.fill(inbox.row.shape, *inputs)
    gaps = [(take(inbox.pool, row) - point).norm(dim=-1) for row in inbox.row.unbind(-1)]
    return torch.where(inbox.valid, torch.stack(gaps, dim=-1), torch.inf)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """``table[index]``, for a matrix that is too large for the cache. Indices are not checked."""
    if kernels.messages.look_up.accepts(table):
        return kernels.messages.look_up.fill((*index.shape, table.shape[1]), table, index.flatten())
    return torch.embedding(table, index)


MAX_NORM = 1e18
"""Longer messages are malformed: their squared distances would overflow float32."""


def is_bounded(messages: Tensor) -> Tensor:
    """Which messages are finite and no longer than :data:`MAX_NORM`."""
    return torch.linalg.vector_norm(messages, dim=-1) <= MAX_NORM
