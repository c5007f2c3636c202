"""How each coordinate's values are ordered, across a device's messages."""

import torch
from torch import Tensor

from cflenv import kernels
from cflenv.aggregation.gram import inputs_of
from cflenv.common.tensors import take
from cflenv.common.types import Inbox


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
    if kernels.ordering.trim.accepts(own, inbox.pool):
        num_kept = own.new_zeros(valid.shape)
        inputs = own, inbox.pool, inbox.row, valid, cut, num_kept, around_median
        means = kernels.ordering.trim.fill(own.shape, *inputs)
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


def step_by_signs(own: Tensor, inbox: Inbox, step_size: float) -> Tensor:
    """``own + step_size · Σ sign(message − own)`` over the valid slots. NaN has sign 0."""
    if kernels.messages.step_by_signs.accepts(own, inbox.pool):
        inputs = own, inbox.pool, inbox.row, inbox.valid, step_size
        return kernels.messages.step_by_signs.fill(own.shape, *inputs)
    total = own
    for row, valid in zip(inbox.row.unbind(-1), inbox.valid.unbind(-1), strict=True):
        signs = (take(inbox.pool, row) - own).sign()
        total = total + step_size * torch.where(valid[..., None], signs, 0)
    return total
