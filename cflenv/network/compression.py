"""Sending less than a whole model.

Both ends of a link keep a *replica*: the sender's model as far as that receiver has been told it.
A message is a compressed form of the model less the replica, which is the update since the two last
spoke, plus all that earlier messages left out. That is error feedback for each link, as in
Koloskova, Stich and Jaggi, *Decentralized Stochastic Optimization and Gossip Algorithms with
Compressed Communication*.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.settings import Part
from cflenv.network.quantization import BUCKET_SIZE, FLOAT_BITS, payload_bits

UpdateBits = Annotated[int, Field(ge=1, le=FLOAT_BITS)]


class Compression(Part):
    """An update is ``[links, parts, weights]``. A weight's parts are sent together."""

    keeps_replicas: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, update: Tensor, draws: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """What arrives of it, and which weights that covers, ``[links, 1, weights]``.

        ``draws`` gives a uniform number for each link and weight, which both ends know.
        """

    @abstractmethod
    def payload_bits(self, num_parts: int, num_weights: int, bits_per_value: int) -> int:
        """``bits_per_value`` is the radio's."""


class Whole(Compression):
    """Each message is a whole model."""

    kind: ClassVar[str] = "none"
    keeps_replicas: ClassVar[bool] = False

    def __call__(self, update: Tensor, draws: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        return update, torch.ones_like(update[:, :1], dtype=torch.bool)

    def payload_bits(self, num_parts: int, num_weights: int, bits_per_value: int) -> int:
        return payload_bits(num_parts * num_weights, bits_per_value)


class Quantized(Compression):
    """All of the update, rounded."""

    bits: UpdateBits = 4
    """Per value."""

    def __call__(self, update: Tensor, draws: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        return rounded(update, self.bits), torch.ones_like(update[:, :1], dtype=torch.bool)

    def payload_bits(self, num_parts: int, num_weights: int, bits_per_value: int) -> int:
        return num_parts * payload_bits(num_weights, self.bits)


class Sparse(Compression):
    """Some weights of the update. For the others a receiver takes its own."""

    share: Annotated[float, Field(gt=0, le=1)] = 0.1
    """Of the weights."""
    bits: UpdateBits = FLOAT_BITS
    """Per value that is sent."""

    @abstractmethod
    def priority(self, update: Tensor, draws: Callable[[], Tensor]) -> Tensor:
        """``[links, weights]``."""

    def num_sent(self, num_weights: int) -> int:
        return max(round(self.share * num_weights), 1)

    def __call__(self, update: Tensor, draws: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        count = self.num_sent(update.shape[-1])
        places = (
            self.priority(update, draws).topk(count, sorted=False).indices.sort().values[:, None]
        )
        each_part = places.expand(-1, update.shape[1], -1)
        values = rounded(update.gather(-1, each_part), self.bits)
        covered = torch.zeros_like(update[:, :1], dtype=torch.bool).scatter_(-1, places, True)
        return torch.zeros_like(update).scatter_(-1, each_part, values), covered

    def payload_bits(self, num_parts: int, num_weights: int, bits_per_value: int) -> int:
        return num_parts * payload_bits(self.num_sent(num_weights), self.bits)


class TopK(Sparse):
    """The weights whose update is largest. Their places go along, as a list or a bit for each."""

    def priority(self, update: Tensor, draws: Callable[[], Tensor]) -> Tensor:
        return update[:, 0].abs()

    def payload_bits(self, num_parts: int, num_weights: int, bits_per_value: int) -> int:
        listed = self.num_sent(num_weights) * math.ceil(math.log2(num_weights))
        values = super().payload_bits(num_parts, num_weights, bits_per_value)
        return values + min(listed, num_weights)


class RandomK(Sparse):
    """Weights at random, by a seed that both ends share."""

    def priority(self, update: Tensor, draws: Callable[[], Tensor]) -> Tensor:
        return draws()


def rounded(values: Tensor, bits: int) -> Tensor:
    """To the nearest of 2^bits even levels around 0, with a scale for each bucket.

    With few bits the levels span less than the largest value, or the error would outgrow the update
    and feed back without end.
    """
    if bits == FLOAT_BITS:
        return values
    count, half = values.shape[-1], 2 ** (bits - 1)
    buckets = pad(values, (0, -count % BUCKET_SIZE)).unflatten(-1, (-1, BUCKET_SIZE))
    sizes = (count - BUCKET_SIZE * torch.arange(buckets.shape[-2], device=values.device)).clamp(
        max=BUCKET_SIZE
    )
    typical = buckets.norm(dim=-1, keepdim=True) / sizes[:, None].sqrt()
    span = buckets.abs().amax(-1, keepdim=True).minimum(typical * 2 ** (bits / 2))
    step = (span / half).clamp_(min=1e-30)
    levels = (buckets / step).floor_().clamp_(-half, half - 1).add_(0.5)
    return levels.mul_(step).flatten(-2)[..., :count]
