"""Clipping and Gaussian noise on all that a device sends, and the ε that they earn."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.losses import MAX_LOSS, capped
from cflenv.common.randomness import Random
from cflenv.common.types import Update
from cflenv.privacy.setup import Setup

# Little noise is best accounted for at orders just above 1.
_RENYI_ORDERS = [1 + 10 ** (power / 20) for power in range(-160, 121)]


@dataclass(frozen=True)
class Released(Update):
    """An update whose message and loss are clipped and noised."""

    noise: Tensor  # like the message; it tells a score how much of the update is data


def release(
    setup: Setup, update: Update, clip_norm: float, multiplier: float, random: Random
) -> Released:
    """The device goes on from the released message, so later rounds hold nothing more of it."""
    change = (update.message - update.start).nan_to_num(0, 0, 0)
    length = torch.linalg.vector_norm(change, dim=-1, keepdim=True)
    clipped = update.start + change * (clip_norm / length).clamp(max=1)
    draws = random.normal("privacy noise", change.shape[1], change.shape[2] + 1)
    message = clipped.add(draws[..., 1:], alpha=multiplier * clip_norm).maximum(setup.least_message)
    # Two losses differ by at most the bound, and two updates by twice theirs: half the noise.
    loss = capped(update.loss).add(draws[..., 0], alpha=multiplier * MAX_LOSS / 2).clamp(min=0)
    return Released(update.start, update.batch, message, loss, message - clipped)


def epsilon(multiplier: float, num_rounds: int, delta: float) -> float:
    """The ε at ``delta`` of an episode's messages and reported losses, against any receiver.

    It holds for any change to the device's data, from one sample to all, and so takes no credit
    for sampling. Each round is two Gaussian mechanisms, whose noise is ``multiplier / 2`` of their
    sensitivity.
    """
    if not 0 < delta < 1:
        raise ValueError(f"delta must lie between 0 and 1, got {delta}")
    if not multiplier:
        return math.inf
    # Opacus takes a second to import, and a step never needs it.
    from opacus.accountants.analysis import rdp

    spent = rdp.compute_rdp(
        q=1.0, noise_multiplier=multiplier / 2, steps=2 * num_rounds, orders=_RENYI_ORDERS
    )
    return max(float(rdp.get_privacy_spent(orders=_RENYI_ORDERS, rdp=spent, delta=delta)[0]), 0)
