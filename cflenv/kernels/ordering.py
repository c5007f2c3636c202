"""Trimming by a sorting network, on one cache-sized block of coordinates at a time.

``torch.sort`` along a few neighbors is a hundred times slower.
"""

from typing import Any

import numpy as np

from cflenv.kernels.compiler import compiled
from cflenv.kernels.switch import Kernel

_BLOCK = 256


@Kernel
def trim(
    own: Any, pool: Any, row: Any, valid: Any, cut: Any, kept: Any, around_median: bool, result: Any
) -> None:
    values, ordered = np.zeros((2, valid.shape[2], _BLOCK), own.dtype)
    num_values, infinity = own.shape[2], own.dtype.type(np.inf)
    means = result.reshape(own.shape)
    for network, device in np.ndindex(own.shape[:2]):
        slots = np.flatnonzero(valid[network, device])
        first, count = cut[network, device], len(slots)
        size = count - 2 * first
        if size <= 0:
            means[network, device] = own[network, device]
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
            mean, start = means[network, device, begin:], 0 if around_median else first
            for place in range(start + 1, start + size):
                for index in range(_BLOCK):
                    ordered[start, index] += ordered[place, index]
            for index in range(width):
                mean[index] = ordered[start, index] / own.dtype.type(size)


@compiled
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


@compiled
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
