"""Each device's Gram matrix of its messages, and their geometric median from it."""

from typing import Any

import numpy as np

from cflenv.kernels.compiler import compiled
from cflenv.kernels.switch import Kernel

_BLOCK = 512


@Kernel
def gram_matrix(own: Any, pool: Any, row: Any, valid: Any, result: Any) -> None:
    num_slots, num_values = row.shape[2], own.shape[2]
    # The products come in tiles of two by four, which may reach three rows past the last.
    offsets = np.zeros((num_slots + 3, _BLOCK), own.dtype)
    sums = np.empty((num_slots + 3, num_slots + 3))
    result[:], grams = 0, result.reshape(*own.shape[:2], num_slots + 1, num_slots + 1)
    for network, device in np.ndindex(own.shape[:2]):
        slots = np.flatnonzero(valid[network, device])
        sums[:] = 0
        for begin in range(0, num_values, _BLOCK):
            mine = own[network, device, begin : begin + _BLOCK]
            for place, slot in enumerate(slots):
                message = pool[network, row[network, device, slot], begin:]
                for index in range(len(mine)):
                    offsets[place, index] = message[index] - mine[index]
            for first in range(0, len(slots), 2):
                for second in range(first, len(slots), 4):
                    _add_tile(sums, offsets, first, second, len(mine))
        gram = grams[network, device, 1:, 1:]
        for first, slot in enumerate(slots):
            for second in range(first, len(slots)):
                gram[slot, slots[second]] = gram[slots[second], slot] = sums[first, second]


@compiled
def _add_tile(sums: Any, offsets: Any, first: int, second: int, width: int) -> None:
    """Eight inner products for six loads, where one at a time would take sixteen."""
    ap = aq = ar = at = bp = bq = br = bt = offsets.dtype.type(0)
    for index in range(width):
        a, b = offsets[first, index], offsets[first + 1, index]
        p, q = offsets[second, index], offsets[second + 1, index]
        r, t = offsets[second + 2, index], offsets[second + 3, index]
        ap, aq, ar, at = ap + a * p, aq + a * q, ar + a * r, at + a * t
        bp, bq, br, bt = bp + b * p, bq + b * q, br + b * r, bt + b * t
    for place, total in enumerate((ap, aq, ar, at, bp, bq, br, bt)):
        sums[first + place // 4, second + place % 4] += total


@Kernel
def weiszfeld(grams: Any, exists: Any, num_steps: int, smoothing: float, result: Any) -> None:
    result[:] = 0
    for network, device in np.ndindex(exists.shape[:2]):
        inputs = np.flatnonzero(exists[network, device])
        gram, count = grams[network, device][inputs][:, inputs], len(inputs)
        lengths = np.diag(gram)
        squares, shares, products = np.empty((3, count))
        for place in range(count):
            squares[place] = np.sort(lengths[place] + lengths - 2 * gram[place])[count // 2]
        for _ in range(num_steps + 1):
            for place in range(count):
                shares[place] = np.reciprocal(np.sqrt(max(squares[place], smoothing**2)))
            shares *= np.reciprocal(shares.sum())
            products[:] = own_square = 0.0
            for place, other in np.ndindex(count, count):
                products[place] += gram[place, other] * shares[other]
            for place in range(count):
                own_square += products[place] * shares[place]
            for place in range(count):
                squares[place] = lengths[place] - 2 * products[place] + own_square
        result.reshape(exists.shape)[network, device][inputs] = shares
