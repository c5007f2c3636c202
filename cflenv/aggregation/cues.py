"""What the rule ``learned`` reads of a message.

All cues are cosines or ratios from −1 to 1, so they do not depend on a model's size, the learning
rate or the number of classes. An *offset* is the message less the own model, and an *advance* the
message less the model that the device started the round with.
"""

import torch
from torch import Tensor

from cflenv import kernels
from cflenv.aggregation.gram import gram_matrix
from cflenv.aggregation.trial import Trial, contrasts
from cflenv.common.types import Inbox

# A weight is idle if the device's last update moved it by less than this many root mean squares.
_IDLE = 0.05
_TINY = 1e-30


def _against(*references: str) -> list[str]:
    return [f"{change} · {each}" for change in ("offset", "advance") for each in references]


CUES = (
    # In weights.
    "distance",
    "idle share",
    *_against("update", "weights"),
    # Beside the other messages.
    "support",
    "agreement",
    "likeness",
    "relative distance",
    # In outputs: how they tell samples apart, and what all samples share.
    *_against("targets", "descent", "contrasts", "lacking contrasts", "update's contrasts"),
    *_against("lacking classes", "mean descent", "update's shift"),
    "shift share",
    "sensitivity",
    "benefit",
    # Of the device itself.
    "lacking share",
    "own error",
)


def cues(trial: Trial, trust: Tensor) -> Tensor:
    """``[networks, devices, slots, cues]``, given the ``trust`` that each sender has so far."""
    found = [*_in_weights(trial), *_beside_others(trial, trial.packed(trust)), *_in_outputs(trial)]
    error = trial.own_gradient.square().sum(-1).mean(-1).sqrt()
    found += [trial.lacking.mean(-1)[..., 0], error]
    return trial.unpacked(
        torch.stack(torch.broadcast_tensors(*found), -1).nan_to_num(0).clamp(-1, 1)
    )


def _in_weights(trial: Trial) -> list[Tensor]:
    own, update = trial.own_weights, trial.own_weights - trial.start_weights
    of_update, of_own = (each.norm(dim=-1, keepdim=True) for each in (update, own))
    # A backdoor's trigger sits in weights that honest data leaves alone.
    limit = _IDLE * of_update / own.shape[-1] ** 0.5
    square, on_idle, products = offset_sums(own, update, limit, trial.packed_weights).split(
        [1, 1, 2], -1
    )
    lengths = torch.stack([of_update, of_own], -1).square()
    own_products = torch.stack([of_update.square(), (update * own).sum(-1, keepdim=True)], -1)
    of_advance = (square + 2 * products[..., :1] + lengths[..., :1]).clamp(min=0)
    return [
        _ratio(trial.packed(trial.gaps), 2 * trial.update_length[..., None]),
        (on_idle / square).sqrt()[..., 0],
        *_cosines(products, square, lengths),
        *_cosines(products + own_products, of_advance, lengths),
    ]


def offset_sums(own: Tensor, update: Tensor, limit: Tensor, inbox: Inbox) -> Tensor:
    """Each offset's square, the same where ``|update| < limit``, and its products with both."""
    if kernels.messages.offset_sums.accepts(own, update, inbox.pool):
        inputs = own, update, limit, inbox.pool, inbox.row, inbox.valid
        return kernels.messages.offset_sums.fill((*inbox.row.shape, 4), *inputs)
    offsets = torch.where(inbox.valid[..., None], inbox.messages() - own[:, :, None], 0)
    squared = torch.stack([torch.ones_like(own), (update.abs() < limit).to(own.dtype)], -1)
    return torch.cat([offsets.square() @ squared, offsets @ torch.stack([update, own], -1)], -1)


def _beside_others(trial: Trial, trust: Tensor) -> list[Tensor]:
    inbox = trial.packed_weights
    gram = gram_matrix(trial.own_weights, inbox)[..., 1:, 1:]
    lengths = gram.diagonal(dim1=-2, dim2=-1).sqrt().clamp(min=_TINY)
    cosines = (gram / lengths[..., None] / lengths[..., None, :]).to(trust.dtype).nan_to_num(0)
    itself = torch.eye(trust.shape[-1], dtype=torch.bool, device=trust.device)
    other = inbox.valid[..., None, :] & ~itself
    weights = torch.where(other, trust[..., None, :], 0)
    support = weights.sum(-1)
    lengths = lengths.to(trust.dtype).nan_to_num(0)
    ratios = _ratio(lengths[..., None], lengths[..., None, :]).nan_to_num(0)
    return [
        support / (support + 1),
        (weights * cosines).sum(-1) / (support + 0.5),
        torch.where(other, cosines, 0).amax(-1),
        (weights * ratios).sum(-1) / (support + 0.5),
    ]


def _in_outputs(trial: Trial) -> list[Tensor]:
    offset, update = trial.proposed - trial.after, trial.after - trial.before
    descent, lacking = -trial.own_gradient, trial.lacking
    per_sample = [
        trial.data.targets[:, :, None],
        descent,
        trial.after,
        trial.after * lacking,
        update,
    ]
    apart = contrasts(offset).flatten(-2), contrasts(torch.cat(per_sample, 2)).flatten(-2)
    shared = _shift(offset), _shift(torch.cat([lacking, *map(_mean, (descent, update))], 2))
    contrast, own_contrast = apart[0].norm(dim=-1), apart[1][:, :, -1:].norm(dim=-1)
    length = trial.packed(trial.reach * trial.gaps) / trial.update_length[..., None]
    return [
        *_of_offset_and_advance(*apart),
        *_of_offset_and_advance(*shared),
        _ratio(shared[0].norm(dim=-1) * offset.shape[-2] ** 0.5, contrast),
        _ratio(contrast, own_contrast * length),
        trial.benefit(),
    ]


def _mean(outputs: Tensor) -> Tensor:
    return outputs.mean(-2, keepdim=True)


def _shift(outputs: Tensor) -> Tensor:
    """What :func:`contrasts` leaves out of each class, ``[..., n]``."""
    shift = outputs.mean(-2)
    return shift - shift.mean(-1, keepdim=True)


def _of_offset_and_advance(offsets: Tensor, references: Tensor) -> list[Tensor]:
    """Cosines with ``[..., references, n]``, the last of which is the device's own update."""
    changes = torch.cat([offsets, offsets + references[:, :, -1:]], 2)
    squares = changes.square().sum(-1, keepdim=True), references.square().sum(-1)[:, :, None]
    pairs = [each.chunk(2, 2) for each in _cosines(changes @ references.mT, *squares)]
    return [pair[side] for side in range(2) for pair in pairs]


def _cosines(products: Tensor, squares: Tensor, other_squares: Tensor) -> tuple[Tensor, ...]:
    return (products / (squares.sqrt() * other_squares.sqrt()).clamp(min=_TINY)).unbind(-1)


def _ratio(first: Tensor, second: Tensor) -> Tensor:
    """0 for equal lengths, and toward ±1 as one outgrows the other."""
    return (first - second) / (first + second)
