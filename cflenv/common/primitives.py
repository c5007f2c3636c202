"""The passes over whole messages that most of a round's exchange is made of.

Each has a torch form, which defines it, and a compiled CPU kernel that skips the unused slots.
Neither lets an unused slot's values, which may be NaN, into the result.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.common.kernels import Span, arrays, compilable, filled, kernel
from cflenv.common.prefetch import prefetch
from cflenv.common.tensors import take
from cflenv.common.types import Inbox


def joined(first: Tensor, second: Tensor) -> Tensor:
    """``torch.cat`` along the devices."""
    # A kernel checks no bounds, and a user's attack may return anything.
    alike = first.shape[::2] == second.shape[::2] and first.dtype == second.dtype
    if not (alike and second.dim() == 3 and compilable(first, second)):
        return torch.cat([first, second], 1)
    shape = len(first), first.shape[1] + second.shape[1], first.shape[2]
    return filled(_joined, shape, *arrays(first, second), effort=2)


@kernel
def _joined(span: Span, first: Any, second: Any, rows: Any) -> None:
    num_first = first.shape[1]
    for place in range(*span):
        network, device = divmod(place, num_first + second.shape[1])
        row = first[network, device] if device < num_first else second[network, device - num_first]
        for index in range(len(row)):
            rows[place, index] = row[index]


def combine(own: Tensor, own_weight: Tensor, inbox: Inbox, weights: Tensor) -> Tensor:
    """``own_weight · own + Σ weights · message`` over the valid slots.

    Args:
        own: ``[networks, devices, values]``.
        own_weight: ``[networks, devices]``.
        inbox: The messages.
        weights: ``[networks, devices, slots]``.
    """
    weights = torch.where(inbox.valid, weights, 0)
    if compilable(own, own_weight, inbox.pool, weights):
        inputs = arrays(own, own_weight, inbox.pool, inbox.row, weights)
        return filled(_combine, own.shape, *inputs, effort=3)
    total = torch.where(own_weight[..., None] != 0, own_weight[..., None] * own, 0)
    for row, weight in zip(inbox.row.unbind(-1), weights[..., None].unbind(-2), strict=True):
        total = total + torch.where(weight != 0, weight * take(inbox.pool, row), 0)
    return total


@kernel
def _combine(
    span: Span, own: Any, own_weight: Any, pool: Any, row: Any, weights: Any, totals: Any
) -> None:
    for place in range(*span):
        network, device = divmod(place, own.shape[1])
        total, mine, weight = totals[place], own[network, device], own_weight[network, device]
        for index in range(len(total)):
            total[index] = weight * mine[index]
        if weight == 0:
            total[:] = 0
        for slot, share in enumerate(weights[network, device]):
            if share != 0:
                message = pool[network, row[network, device, slot]]
                for index in range(len(total)):
                    total[index] += share * message[index]


def distances(point: Tensor, inbox: Inbox) -> Tensor:
    """Each message's Euclidean distance from its receiver's ``point``; infinite where invalid."""
    if compilable(point, inbox.pool):
        inputs = arrays(point, inbox.pool, inbox.row, inbox.valid)
        return filled(_distances, inbox.row.shape, *inputs, effort=point.shape[-1] // 2)
    gaps = [(take(inbox.pool, row) - point).norm(dim=-1) for row in inbox.row.unbind(-1)]
    return torch.where(inbox.valid, torch.stack(gaps, dim=-1), torch.inf)


@kernel
def _distances(span: Span, point: Any, pool: Any, row: Any, valid: Any, gaps: Any) -> None:
    for place in range(*span):
        network, device = divmod(place, point.shape[1])
        gaps[place] = np.inf
        for slot in range(row.shape[2]):
            if valid[network, device, slot]:
                mine, message = point[network, device], pool[network, row[network, device, slot]]
                total = point.dtype.type(0)
                for index in range(len(mine)):
                    total += (message[index] - mine[index]) ** 2
                gaps[place, slot] = np.sqrt(total)


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """``table[index]``, for a matrix that is too large for the cache. Indices are not checked."""
    if not compilable(table):
        return torch.embedding(table, index)
    shape = *index.shape, table.shape[1]
    return filled(_look_up, shape, *arrays(table, index.flatten()), effort=2)


@kernel
def _look_up(span: Span, table: Any, index: Any, rows: Any) -> None:
    for place in range(*span):
        prefetch(table[index[min(place + 4, len(index) - 1)]])
        row = table[index[place]]
        for column in range(len(row)):
            rows[place, column] = row[column]


MAX_NORM = 1e18
"""Longer messages are malformed: their squared distances would overflow float32."""


def is_bounded(messages: Tensor) -> Tensor:
    """Which messages are finite and no longer than :data:`MAX_NORM`."""
    return torch.linalg.vector_norm(messages, dim=-1) <= MAX_NORM
