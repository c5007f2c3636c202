"""How each coordinate's values are ordered, across a device's messages.

``torch.sort`` along a few neighbors is a hundred times slower than a sorting network that
works on one cache-sized block of coordinates at a time, so the CPU has a kernel for it.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.aggregation.gram import inputs_of
from cflenv.common.kernels import Span, arrays, compilable, filled, kernel
from cflenv.common.tensors import take
from cflenv.common.types import Inbox

_BLOCK = 256


def trim(
    own: Tensor,
    inbox: Inbox,
    cut: Tensor,
    with_own: Tensor | bool = False,
    *,
    around_median: bool = False,
) -> tuple[Tensor, Tensor]:
    """Each coordinate's mean, without its ``cut`` lowest and ``cut`` highest values.

    NaN sorts as infinity. A device that has no values left gets ``own``.

    Args:
        own: ``[networks, devices, values]``.
        inbox: The messages.
        cut: ``[networks, devices]``.
        with_own: Whether the device's own value is one of the inputs.
        around_median: Drop the ``2 · cut`` values farthest from the median instead, as Bulyan does.

    Returns:
        The means, and the share of each message's coordinates that lay in the middle range.
    """
    valid = inputs_of(inbox)
    valid[..., 0] = with_own
    if compilable(own, inbox.pool):
        num_kept = own.new_zeros(valid.shape)
        inputs = arrays(own, inbox.pool, inbox.row, valid, cut, num_kept)
        means = filled(_trim, own.shape, *inputs, around_median, effort=valid.shape[-1])
        return means, num_kept[..., 1:] / own.shape[-1]

    values = torch.cat([own[:, :, None], inbox.messages()], 2)
    values = values.masked_fill(~valid[..., None] | values.isnan(), torch.inf)
    ordered = values.sort(2).values
    count = valid.sum(-1)[..., None, None]
    first = cut[..., None, None]
    size = count - 2 * first
    place = torch.arange(valid.shape[-1], device=own.device)[:, None]

    def at(index: Tensor) -> Tensor:
        return ordered.gather(2, index.clamp(0, len(place) - 1).expand(-1, -1, 1, own.shape[-1]))

    middle = (values >= at(first)) & (values <= at(first + size - 1)) & (size > 0)
    chosen = (place >= first) & (place < first + size)
    if around_median:
        gaps = (ordered - (at((count - 1) // 2) + at(count // 2)) / 2).abs()
        chosen = gaps.argsort(dim=2, stable=True).argsort(2) < size
    means = torch.where(chosen, ordered, 0).sum(2) / size[..., 0]
    kept = middle.to(own.dtype).mean(-1) * valid
    return torch.where(size[..., 0] > 0, means, own), kept[..., 1:]


@kernel
def _trim(
    span: Span,
    own: Any,
    pool: Any,
    row: Any,
    valid: Any,
    cut: Any,
    kept: Any,
    around_median: bool,
    means: Any,
) -> None:
    values, ordered = np.zeros((2, valid.shape[2], _BLOCK), own.dtype)
    num_values, infinity = own.shape[2], own.dtype.type(np.inf)
    for receiver in range(*span):
        network, device = divmod(receiver, own.shape[1])
        slots = np.flatnonzero(valid[network, device])
        first, count = cut[network, device], len(slots)
        size = count - 2 * first
        if size <= 0:
            means[receiver] = own[network, device]
            continue
        pairs = _sorting_network(count)
        for begin in range(0, num_values, _BLOCK):
            width = min(_BLOCK, num_values - begin)
            for place, slot in enumerate(slots):
                if slot:
                    source = pool[network, row[network, device, slot - 1], begin:]
                else:
                    source = own[network, device, begin:]
                for index in range(width):
                    value = source[index] if source[index] < infinity else infinity
                    values[place, index] = ordered[place, index] = value
            for low, high in pairs:
                for index in range(_BLOCK):
                    a, b = ordered[low, index], ordered[high, index]
                    ordered[low, index], ordered[high, index] = min(a, b), max(a, b)
            for place, slot in enumerate(slots):
                inside = np.int32(0)
                for index in range(width):
                    above = values[place, index] >= ordered[first, index]
                    below = values[place, index] <= ordered[first + size - 1, index]
                    inside = np.int32(inside + (above & below))
                kept[network, device, slot] += inside
            if around_median:
                _gather_around_median(ordered, count, size)
            mean, start = means[receiver, begin:], 0 if around_median else first
            for place in range(start + 1, start + size):
                for index in range(_BLOCK):
                    ordered[start, index] += ordered[place, index]
            for index in range(width):
                mean[index] = ordered[start, index] / own.dtype.type(size)


@kernel
def _gather_around_median(ordered: Any, count: int, size: int) -> None:
    """Move the ``size`` values nearest to the median into the first rows.

    They are consecutive, so they hold one of the places that are equal modulo ``size``: the best.
    """
    median = (ordered[(count - 1) // 2] + ordered[count // 2]) / ordered.dtype.type(2)
    for place in range(size, count):
        home = place % size
        for index in range(_BLOCK):
            old, new = ordered[home, index], ordered[place, index]
            nearer = abs(new - median[index]) < abs(old - median[index])
            ordered[home, index] = new if nearer or new == median[index] else old


@kernel
def _sorting_network(count: int) -> list[tuple[int, int]]:
    """The compare-exchange pairs of Batcher's odd-even merge sort."""
    pairs = []
    run = 1
    while run < count:
        gap = run
        while gap:
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        pairs.append((low, low + gap))
            gap //= 2
        run *= 2
    return pairs


def step_by_signs(own: Tensor, inbox: Inbox, step_size: float) -> Tensor:
    """``own + step_size · Σ sign(message − own)`` over the valid slots. NaN has sign 0."""
    if compilable(own, inbox.pool):
        inputs = arrays(own, inbox.pool, inbox.row, inbox.valid)
        return torch.from_numpy(_step_by_signs(*inputs, step_size))
    total = own
    for row, valid in zip(inbox.row.unbind(-1), inbox.valid.unbind(-1), strict=True):
        signs = (take(inbox.pool, row) - own).sign()
        total = total + step_size * torch.where(valid[..., None], signs, 0)
    return total


@kernel
def _step_by_signs(own: Any, pool: Any, row: Any, valid: Any, step_size: float) -> Any:
    totals, step, none = own.copy(), own.dtype.type(step_size), own.dtype.type(0)
    for network, device, slot in np.ndindex(row.shape):
        if valid[network, device, slot]:
            total, mine = totals[network, device], own[network, device]
            message = pool[network, row[network, device, slot]]
            for index in range(len(total)):
                gap = message[index] - mine[index]
                total[index] += (step if gap > 0 else none) - (step if gap < 0 else none)
    return totals
