"""How a device's messages lie relative to one another.

Here a device's *inputs* are its own message, then one per slot. Everything that depends only on
their distances is worked out from one small Gram matrix, so the messages are read once.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.kernels import Span, arrays, compilable, in_threads, kernel
from cflenv.common.primitives import joined
from cflenv.common.types import Inbox

_BLOCK = 512


def inputs_of(inbox: Inbox) -> Tensor:
    """Which inputs exist, ``[networks, devices, inputs]``."""
    return pad(inbox.valid, (1, 0), value=True)


def with_own(own: Tensor, inbox: Inbox) -> Inbox:
    """An inbox with a slot for each input. It copies the pool."""
    device = torch.arange(own.shape[1], device=own.device).expand(len(own), -1)[..., None]
    return Inbox(
        pool=joined(inbox.pool, own),
        row=torch.cat([device + inbox.pool.shape[1], inbox.row], -1),
        sender=torch.cat([device, inbox.sender], -1),
        age=pad(inbox.age, (1, 0)),
        valid=inputs_of(inbox),
    )


def gram_matrix(own: Tensor, inbox: Inbox) -> Tensor:
    """Inner products of the inputs' offsets from ``own``, ``[networks, devices, inputs, inputs]``.

    Subtracting first keeps the distances of nearly equal models exact. The result is in float64,
    with 0 for empty slots.
    """
    if compilable(own, inbox.pool):
        num_inputs = inbox.row.shape[-1] + 1
        grams = np.zeros((*own.shape[:2], num_inputs, num_inputs))
        inputs = arrays(own, inbox.pool, inbox.row, inbox.valid)
        in_threads(_gram_matrix, own.shape[:2].numel(), 3 * own.numel(), *inputs, grams)
        return torch.from_numpy(grams)
    offsets = torch.where(inbox.valid[..., None], inbox.messages() - own[:, :, None], 0)
    return pad((offsets @ offsets.mT).double(), (1, 0, 1, 0))


@kernel
def _gram_matrix(span: Span, own: Any, pool: Any, row: Any, valid: Any, grams: Any) -> None:
    num_slots, num_values = row.shape[2], own.shape[2]
    # The products come in tiles of two by four, which may reach three rows past the last.
    offsets = np.zeros((num_slots + 3, _BLOCK), own.dtype)
    sums = np.empty((num_slots + 3, num_slots + 3))
    for receiver in range(*span):
        network, device = divmod(receiver, own.shape[1])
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


@kernel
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


def squared_distances(gram: Tensor, exists: Tensor) -> Tensor:
    """Between each two inputs; infinite to one that does not exist."""
    squares = gram.diagonal(dim1=-2, dim2=-1)
    distances = (squares[..., None] + squares[..., None, :]).sub_(gram, alpha=2).clamp_(min=0)
    return torch.where(exists[..., None, :], distances, torch.inf)


def squared_distances_to(shares: Tensor, gram: Tensor) -> Tensor:
    """From each input to the inputs' mean under ``shares``, which sum to 1."""
    products = (gram * shares[..., None, :]).sum(-1)
    own_square = (products * shares).sum(-1, keepdim=True)
    return gram.diagonal(dim1=-2, dim2=-1) - 2 * products + own_square


def weiszfeld(gram: Tensor, exists: Tensor, num_steps: int, smoothing: float) -> Tensor:
    """The shares of the inputs in their geometric median, by smoothed Weiszfeld steps.

    The first weights are each input's inverse median distance to the others. From the mean,
    which a far message drags along, the steps would need a hundred rounds to come back.
    """
    if compilable(gram):
        return torch.from_numpy(_weiszfeld(*arrays(gram, exists), num_steps, smoothing))
    middle = (exists.sum(-1) // 2)[..., None, None].expand(*exists.shape, 1)
    squares = squared_distances(gram, exists).sort().values.gather(-1, middle)[..., 0]
    for _ in range(num_steps + 1):
        shares = torch.where(exists, squares.clamp(min=smoothing**2).rsqrt(), 0)
        shares = shares / shares.sum(-1, keepdim=True)
        squares = squared_distances_to(shares, gram)
    return shares


@kernel
def _weiszfeld(grams: Any, exists: Any, num_steps: int, smoothing: float) -> Any:
    results = np.zeros(exists.shape)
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
        results[network, device][inputs] = shares
    return results
