"""Choosing links and their powers together, where links interfere."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.tensors import take
from cflenv.network.graph import Peers, own_rows

_LEAST_GAIN = 1e-4


@dataclass(frozen=True)
class Interference:
    """What each slot's receiver would pick up, over the slot's own signal at p_max."""

    noise: Tensor  # [networks, devices, k]
    crosstalk: Tensor  # [networks, devices, k, sources], from a third device at p_max

    def at(self, power: Tensor) -> Tensor:
        """Given each device's share of p_max."""
        return self.noise + (self.crosstalk @ power[:, None, :, None])[..., 0]


def schedule(
    peers: Peers,
    worth: Tensor,
    powers: Tensor,
    prices: Tensor,
    interference: Interference,
    quality: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor, Tensor]:
    """A local search, each step of which adds a link or changes one's power, whichever gains most.

    Args:
        peers: The slots.
        worth: Of each slot's message, ``[networks, devices, k]``; 0 rules a link out.
        powers: Each slot's options, ``[networks, devices, k, options]``. Both ends take the same.
        prices: Of the options.
        interference: Between the slots.
        quality: The share of its worth that a message keeps at each SINR, ``[networks, ...]``.
            It is far below 0 for one that would not arrive.

    Returns:
        The slots that are linked, each device's option, and each slot's SINR.
    """
    num_networks, num_devices, k, num_options = powers.shape
    network, rows = torch.arange(num_networks, device=worth.device), own_rows(worth)
    is_link = (peers.both(worth > 0) & (rows < peers.device)).flatten(1)
    is_link, first = is_link.byte().topk(max(int(is_link.sum(1).max()), 1))
    # Each is [networks, links, 2].
    slots = torch.stack([first, peers.reverse.gather(1, first)], -1)
    ends, link_worth = slots // k, take(worth.flatten(1), slots)
    link_powers = take(powers.flatten(1, 2), slots).mT

    power = worth.new_zeros(num_networks, num_devices)
    slot, option = ends.new_zeros(2, num_networks, num_devices)
    slot += rows[:, 0] * k
    while True:
        # An idle device counts as a sender of no worth, in its first slot.
        heard, sends = interference.at(power).flatten(1), power > 0
        sent_worth = take(worth.flatten(1), slot) * sends
        kept = sent_worth * quality(power / take(heard, slot))
        earned = kept - prices[option] * sends
        crosstalk = take(take(interference.crosstalk.flatten(1, 2), slot).mT, ends)
        rise = (link_powers - take(power, ends)[:, :, None]) @ crosstalk
        after = quality(power[:, None, None] / rise.add_(take(heard, slot)[:, None, None]))
        gain = (after @ sent_worth[:, None, :, None])[..., 0] - kept.sum(1)[:, None, None]
        own = link_worth[:, :, None] * quality(link_powers / take(heard, slots)[:, :, None])
        gain += (own - take(earned, ends)[:, :, None]).sum(-1) - 2 * prices
        is_open = (~take(sends, ends) | (take(slot, ends) == slots)).all(-1) & (is_link > 0)
        best, move = torch.where(is_open[..., None], gain, 0).flatten(1).max(1)
        moving = network[best > _LEAST_GAIN]
        if not len(moving):
            asks = sends[..., None] & (slot[..., None] % k == torch.arange(k, device=slot.device))
            return asks, option, power[..., None] / heard.view_as(worth)
        link, chosen = move[moving] // num_options, move[moving] % num_options
        movers = moving[:, None], ends[moving, link]
        slot[movers], option[movers] = slots[moving, link], chosen[:, None]
        power[movers] = link_powers[moving, link, chosen]
