"""Steps that replace a device's inputs by mixtures of them, before any rule.

Each gives a matrix, whose rows are the shares of the old inputs in each new one. A new input takes
the slot, and so the sender, of the one that it was built around.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.aggregation.gram import gram_matrix, inputs_of, squared_distances, with_own
from cflenv.aggregation.ranking import lowest
from cflenv.common.primitives import combine
from cflenv.common.randomness import Random
from cflenv.common.tensors import pair_key, rank
from cflenv.common.types import Inbox

Step = Literal["nnm", "arc", "bucketing"]


@dataclass(frozen=True)
class Mixture:
    """New inputs, and what they are made of."""

    own: Tensor
    inbox: Inbox
    shares: Tensor  # [networks, devices, new inputs, old inputs]

    def credit(self, verdict: Tensor, original: Inbox) -> Tensor:
        """The verdicts on the new messages, passed on to those that went into them."""
        shrinkage = original.valid.sum(-1) / self.inbox.valid.sum(-1).clamp(min=1)
        passed = (verdict[..., None] * self.shares[..., 1:, 1:]).sum(-2)
        return (passed * shrinkage[..., None]).clamp(max=1)


def premix(step: Step, own: Tensor, inbox: Inbox, b: int, size: int, random: Random) -> Mixture:
    """One step, against ``b`` attackers or with buckets of ``size``."""
    if step == "bucketing":
        shares = _buckets(inbox, size, random)
    else:
        make = _nearest_means if step == "nnm" else _clipped
        shares = make(gram_matrix(own, inbox), inputs_of(inbox), b)
    shares = torch.where(inputs_of(inbox)[..., None], shares, 0).to(own.dtype)
    num_inputs = shares.shape[-1]

    # Each new input is a weighted sum, for which it is treated as a device with no message.
    inputs, weights = with_own(own, inbox), shares.flatten(1, 2)
    sources = inputs.row.repeat_interleave(num_inputs, 1)
    nothing = own.new_empty(*sources.shape[:2], own.shape[-1])
    pool = combine(
        nothing,
        torch.zeros_like(weights[..., 0]),
        replace(inputs, row=sources, valid=weights != 0),
        weights,
    )
    rows = torch.arange(pool.shape[1], device=own.device).view(-1, num_inputs).expand_as(inputs.row)
    mixed = replace(inbox, pool=pool, row=rows[..., 1:], valid=shares[..., 1:, :].sum(-1) > 0)
    return Mixture(pool[:, ::num_inputs], mixed, shares)


def _nearest_means(gram: Tensor, exists: Tensor, b: int) -> Tensor:
    """Nearest-neighbor mixing: the mean of each input's n − b nearest, itself included."""
    count = (exists.sum(-1, keepdim=True) - b).clamp(min=1)
    distances = squared_distances(gram, exists)
    distances.diagonal(dim1=-2, dim2=-1).fill_(-1)
    return lowest(distances, exists[..., None, :], count).double() / count[..., None]


def _clipped(gram: Tensor, exists: Tensor, b: int) -> Tensor:
    """Adaptive robust clipping: the ⌊2b(n − b)/n⌋ longest offsets get the next one's length."""
    count = exists.sum(-1)
    bounded = (count / 2).clamp(max=b)
    num_clipped = (2 * bounded * (count - bounded) // count).long()
    lengths = gram.diagonal(dim1=-2, dim2=-1).sqrt()
    short = lowest(lengths, exists, count - num_clipped)
    radius = torch.where(short, lengths, 0).amax(-1, keepdim=True)
    factor = torch.where(lengths > radius, radius / lengths, 1)
    shares = factor.diag_embed()
    shares[..., 0] += 1 - factor
    return shares


def _buckets(inbox: Inbox, size: int, random: Random) -> Tensor:
    """Means of ``size`` neighbors in a shuffled order. The device's own input stays apart."""
    receiver = torch.arange(inbox.sender.shape[1], device=inbox.sender.device)[:, None]
    draw = random.uniform_at("buckets", pair_key(receiver, inbox.sender))
    place = rank(draw.masked_fill(~inbox.valid, torch.inf))
    place = pad(place, (1, 0), value=-size)
    first_of_bucket = place // size * size
    members = (place[..., None] == first_of_bucket[..., None, :]) & inputs_of(inbox)[..., None, :]
    return members.double() / members.sum(-1, keepdim=True).clamp(min=1)
