"""Transmissions: the power that senders choose by their estimates, and the delay that follows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.tensors import take
from cflenv.network.channel import Channel, Gains, Pairs
from cflenv.network.clock import lateness
from cflenv.network.graph import own_rows
from cflenv.network.links import Phase
from cflenv.network.power import Power, Transfer
from cflenv.network.radio import Radio


@dataclass(frozen=True)
class PhysicalLayer:
    """Joins a scenario's channel, radio and power control."""

    channel: Channel
    radio: Radio
    power: Power
    payload_bits: int
    round_s: float
    unlimited: Tensor  # [devices], the attackers that ignore the power budget
    reciprocal: bool = False  # whether a late message takes the one that answers it along

    def gains(self, other: Tensor, position_m: Tensor, random: Random) -> Gains:
        """From each device to the ``other`` in each of its slots."""
        return self.channel(Pairs.of(other, position_m, self.round_s), random)

    def budget_share(self, estimate: Tensor, num_links: int) -> Tensor:
        """The share of p_max that a link would need, as one of ``num_links``."""
        links = estimate.new_full((), num_links)
        return self.radio.least_power_w(self.payload_bits, links, estimate) / self.radio.max_power_w

    def transmit(
        self,
        phase: Phase,
        gains: Gains,
        position_m: Tensor,
        random: Random,
        payload_bits: Tensor | None = None,
        power_share: Tensor | None = None,
    ) -> Transfer:
        """Devices may choose their payloads and their shares of p_max, ``[networks, devices]``."""
        radio = self.radio
        bits = self.payload_bits if payload_bits is None else payload_bits[..., None]
        num_links = phase.sends.sum(-1, keepdim=True)
        needed_w = torch.where(phase.sends, radio.least_power_w(bits, num_links, gains.estimate), 0)
        sent, dropped = self.power(phase, needed_w, radio.max_power_w, self.unlimited)
        power_w, gain = torch.where(sent, needed_w, 0), gains.true
        if power_share is not None:
            power_w = self._divided_w(power_share, power_w)
        if radio.num_bands:
            band = random.integers("band", radio.num_bands, len(self.unlimited))
            in_band_w = self._interference_w(phase.peers.device, power_w, band, position_m, random)
            # A link takes one part of its sender's band, and that part of the interference.
            gain = gain / (1 + in_band_w / (num_links * radio.noise_w))
        delay_s = torch.where(sent, radio.delay_s(bits, num_links, power_w, gain), 0)
        if self.reciprocal:
            # Otherwise a device could whisper, and hear its partners for next to nothing.
            sent = sent & phase.peers.both(lateness(delay_s, radio.max_delay_s) == 0)
        return Transfer(sent, dropped, power_w, delay_s)

    def _divided_w(self, share: Tensor, needed_w: Tensor) -> Tensor:
        """In proportion to need, which gives all of a device's links the same estimated SNR."""
        portion = (needed_w / needed_w.sum(-1, keepdim=True)).nan_to_num_(0)
        chosen_w = portion * (share[..., None] * self.radio.max_power_w)
        return torch.where(self.unlimited[:, None], needed_w, chosen_w)

    def _interference_w(
        self, receiver: Tensor, power_w: Tensor, band: Tensor, position_m: Tensor, random: Random
    ) -> Tensor:
        """What each slot's receiver picks up from third devices in the sender's band."""
        num_networks, num_devices = band.shape
        rows = own_rows(band)
        everyone = rows.T.expand(num_networks, num_devices, -1)
        others = rows != rows.T
        gain = self.gains(everyone, position_m, random).true
        # Each is [networks, device, source].
        heard_w = torch.where(others, gain * power_w.sum(-1)[:, None], 0)
        shares_band = others & (band[..., None] == band[:, None])
        return torch.where(shares_band[:, :, None], take(heard_w, receiver), 0).sum(-1)
