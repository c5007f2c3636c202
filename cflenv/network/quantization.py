"""Messages in fewer bits."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.randomness import Random

FLOAT_BITS = 32
BUCKET_SIZE = 256


def payload_bits(num_values: int, bits_per_value: int) -> int:
    """The payload A. Each bucket of a rounded message carries its scale as a float."""
    num_scales = math.ceil(num_values / BUCKET_SIZE) if bits_per_value < FLOAT_BITS else 0
    return bits_per_value * num_values + FLOAT_BITS * num_scales


def quantize(
    messages: Tensor, bits_per_value: int, random: Random, sender: Tensor | None = None
) -> Tensor:
    """Round ``[networks, devices, values]`` at random and without bias, to a sign and a level.

    Levels run evenly from 0 to the largest magnitude in the bucket. No value changes its sign, so
    precisions stay valid; a bucket that is not finite arrives as NaN.
    Given each message's ``sender``, ``[networks, messages]``, it is rounded by that device's draws.
    """
    if bits_per_value == FLOAT_BITS:
        return messages
    num_values = messages.shape[-1]
    buckets = pad(messages, (0, -num_values % BUCKET_SIZE)).unflatten(-1, (-1, BUCKET_SIZE))
    top = 2 ** (bits_per_value - 1) - 1
    step = (buckets.abs().amax(-1, keepdim=True) / top).clamp_(min=1e-37)
    if sender is None:
        dither = random.uniform("rounding", *buckets.shape[1:])
    else:
        size = buckets.shape[2:].numel()
        counters = sender[..., None] * size + torch.arange(size, device=sender.device)
        dither = random.uniform_at("rounding", counters).view_as(buckets)
    levels = dither.addcdiv_(buckets, step).floor_().clamp_(-top, top)
    return levels.mul_(step).flatten(-2)[..., :num_values].contiguous()
