"""How a device's messages lie relative to one another.

Here a device's *inputs* are its own message, then one per slot. Everything that depends only on
their distances is worked out from one small Gram matrix, so the messages are read once.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv import kernels
from cflenv.common.primitives import joined
from cflenv.common.types import Inbox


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
    if kernels.gram.gram_matrix.accepts(own, inbox.pool):
        num_inputs = inbox.row.shape[-1] + 1
        shape = *own.shape[:2], num_inputs, num_inputs
        inputs = own, inbox.pool, inbox.row, inbox.valid
        return kernels.gram.gram_matrix.fill(shape, *inputs, dtype=np.float64)
    offsets = torch.where(inbox.valid[..., None], inbox.messages() - own[:, :, None], 0)
    products = (offsets @ offsets.mT).double()
    # BLAS may round the two triangles differently, which would break Krum's exact ties.
    return pad((products + products.mT) / 2, (1, 0, 1, 0))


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
    if kernels.gram.weiszfeld.accepts(gram):
        return kernels.gram.weiszfeld.fill(exists.shape, gram, exists, num_steps, smoothing)
    middle = (exists.sum(-1) // 2)[..., None, None].expand(*exists.shape, 1)
    squares = squared_distances(gram, exists).sort().values.gather(-1, middle)[..., 0]
    for _ in range(num_steps + 1):
        shares = torch.where(exists, squares.clamp(min=smoothing**2).rsqrt(), 0)
        shares = shares / shares.sum(-1, keepdim=True)
        squares = squared_distances_to(shares, gram)
    return shares
