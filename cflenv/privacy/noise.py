"""Clipping and Gaussian noise on all that a device sends, and the ε that they earn."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from cflenv.common.losses import MAX_LOSS, capped
from cflenv.common.randomness import Random
from cflenv.common.types import Update
from cflenv.privacy.normals import long_tailed_normal
from cflenv.privacy.setup import Setup

# Little noise is best accounted for at orders just above 1.
_RENYI_ORDERS = [1 + 10 ** (power / 20) for power in range(-160, 121)]
_STEPS_PER_DEVIATION = 2**20


def release(
    setup: Setup, update: Update, clip_norm: float, multiplier: float, random: Random
) -> Update:
    """The device goes on from the released message, so later rounds hold nothing more of it."""
    change = (update.message - update.start).nan_to_num(0, 0, 0).double()
    factor = (clip_norm / torch.linalg.vector_norm(change, dim=-1, keepdim=True)).clamp(max=1)
    change *= factor
    noisy = change
    if multiplier:
        # The update after the last round is never sent, but attackers read it, so it holds no data.
        change *= (random.round < setup.num_rounds)[:, None, None]
        draws = long_tailed_normal(random, "privacy noise", *change.shape[1:])
        noisy = _on_grid(change, draws, multiplier * clip_norm)
    start = update.start
    message = noised(setup, start, noisy.to(start.dtype))
    clipped = start + change.to(start.dtype)
    loss = release_loss(update.loss, multiplier, random)
    carried = None if update.carried is None else update.carried * factor.to(start.dtype)
    return replace(update, message=message, loss=loss, noise=message - clipped, carried=carried)


def noised(setup: Setup, messages: Tensor, noise: Tensor) -> Tensor:
    """The sum, with every precision kept valid."""
    return (messages + noise).maximum(setup.least_message)


def release_loss(loss: Tensor, multiplier: float, random: Random) -> Tensor:
    if not multiplier:
        return capped(loss)
    draws = long_tailed_normal(random, "loss noise", loss.shape[1], 1)[..., 0]
    # Two losses differ by at most the bound, and two updates by twice theirs: half the noise.
    return (
        _on_grid(capped(loss).double(), draws, multiplier * MAX_LOSS / 2)
        .to(loss.dtype)
        .clamp(min=0)
    )


def _on_grid(values: Tensor, draws: Tensor, deviation: float) -> Tensor:
    """The sums lie on one grid whatever the values, whose low bits would otherwise show in them."""
    step = deviation / _STEPS_PER_DEVIATION
    return (values / step).add_(draws, alpha=_STEPS_PER_DEVIATION).round_().mul_(step)


def epsilon(multiplier: float, num_rounds: int, delta: float) -> float:
    """The ε at ``delta`` of an episode's messages and reported losses, against any receiver.

    It holds for any change to the device's data, from one sample to all, and so takes no credit
    for sampling. A device releases a message and a loss in each round, and one more loss in the
    last observation. Each is a Gaussian mechanism whose noise is ``multiplier / 2`` of its
    sensitivity.

    This is the ε of exact Gaussian noise. Ours ends at 16 deviations, which adds at most
    ``exp(−(16 − 2 / multiplier)² / 2)`` to δ per pair of released values: 1.3e-14 at a multiplier
    of 0.25. Below that, where ε is above 150, the figure belongs to the exact mechanism alone.
    """
    return sampled_epsilon(multiplier / 2, 1.0, 2 * num_rounds + 1, delta)


def sampled_epsilon(multiplier: float, rate: float, num_steps: int, delta: float) -> float:
    """Of so many Gaussian mechanisms, each on a Poisson sample at this ``rate``."""
    if not 0 < delta < 1:
        raise ValueError(f"delta must lie between 0 and 1, got {delta}")
    if not multiplier:
        return math.inf
    # Opacus takes a second to import, and a step never needs it.
    from opacus.accountants import RDPAccountant
    from opacus.accountants.analysis import rdp

    # With sampling, a high order takes as many terms.
    orders = _RENYI_ORDERS if rate == 1 else [*RDPAccountant.DEFAULT_ALPHAS, 128, 256, 512]
    spent = rdp.compute_rdp(q=rate, noise_multiplier=multiplier, steps=num_steps, orders=orders)
    return max(float(rdp.get_privacy_spent(orders=orders, rdp=spent, delta=delta)[0]), 0)
