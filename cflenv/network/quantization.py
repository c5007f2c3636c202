"""Messages in fewer bits."""

import math
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.randomness import Random
from cflenv.common.tensors import choose, take

FLOAT_BITS = 32
BUCKET_SIZE = 256

Bits = Annotated[int, Field(ge=2, le=FLOAT_BITS)]


def payload_bits[Number: (int, Tensor)](num_values: int, bits_per_value: Number) -> Number:
    """The payload A. Each bucket of a rounded message carries its scale as a float."""
    num_scales = math.ceil(num_values / BUCKET_SIZE) * (bits_per_value < FLOAT_BITS)
    return bits_per_value * num_values + FLOAT_BITS * num_scales


def is_exact(bits_per_value: Tensor | int) -> bool:
    """Whether it is known, without reading a tensor, that no message is rounded."""
    return not isinstance(bits_per_value, Tensor) and bits_per_value == FLOAT_BITS


def quantize(
    messages: Tensor, bits_per_value: Tensor | int, random: Random, sender: Tensor | None = None
) -> Tensor:
    """Round ``[networks, devices, values]`` at random and without bias, to a sign and a level.

    Levels run evenly from 0 to the largest magnitude in the bucket. No value changes its sign, so
    precisions stay valid; a bucket that is not finite arrives as NaN.
    Given each message's ``sender``, ``[networks, messages]``, it is rounded by that device's draws.
    ``bits_per_value`` is one number, or each device's own, ``[networks, devices]``.
    """
    if is_exact(bits_per_value):
        return messages
    if isinstance(bits_per_value, Tensor):
        bits = (
            bits_per_value[:, : messages.shape[1]]
            if sender is None
            else take(bits_per_value, sender)
        )
        rounded = _rounded(messages, bits[..., None, None], random, sender)
        return choose(bits < FLOAT_BITS, rounded, messages)
    return _rounded(messages, bits_per_value, random, sender)


def _rounded(messages: Tensor, bits: Any, random: Random, sender: Tensor | None) -> Tensor:
    num_values = messages.shape[-1]
    buckets = pad(messages, (0, -num_values % BUCKET_SIZE)).unflatten(-1, (-1, BUCKET_SIZE))
    top = 2 ** (bits - 1) - 1
    step = (buckets.abs().amax(-1, keepdim=True) / top).clamp_(min=1e-37)
    if sender is None:
        dither = random.uniform("rounding", *buckets.shape[1:])
    else:
        size = buckets.shape[2:].numel()
        counters = sender[..., None] * size + torch.arange(size, device=sender.device)
        dither = random.uniform_at("rounding", counters).view_as(buckets)
    levels = dither.addcdiv_(buckets, step).floor_().clamp_(-top, top)
    return levels.mul_(step).flatten(-2)[..., :num_values].contiguous()
