"""Transmissions: the power that senders choose by their estimates, and the delay that follows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.common.tensors import pair_key, take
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

    def bands(self, random: Random) -> Tensor:
        """The band that each device would send in, ``[networks, devices]``, if bands are shared."""
        return random.integers("band", self.radio.num_bands or 1, len(self.unlimited))

    def all_gains(self, position_m: Tensor, random: Random) -> Gains:
        """Between every two devices, ``[networks, devices, devices]``."""
        everyone = own_rows(position_m).T.expand(*position_m.shape[:2], -1)
        return self.gains(everyone, position_m, random)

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
        index: int = 0,
    ) -> Transfer:
        """Devices may choose their payloads and their shares of p_max, ``[networks, devices]``.

        ``index`` counts the round's phases.
        """
        radio = self.radio
        bits = self.payload_bits if payload_bits is None else payload_bits[..., None]
        num_links = phase.sends.sum(-1, keepdim=True).clamp_(min=1)
        needed_w = torch.where(phase.sends, radio.least_power_w(bits, num_links, gains.estimate), 0)
        sent, dropped = self.power(phase, needed_w, radio.max_power_w, self.unlimited)
        spent_w = self.power.spent_w(needed_w, radio.max_power_w / num_links)
        power_w, gain = torch.where(sent, spent_w, 0), gains.true
        if power_share is not None:
            power_w = self._divided_w(power_share, power_w)
        if radio.num_bands:
            band = self.bands(random)
            in_band_w = self._interference_w(phase.peers.device, power_w, band, position_m, random)
            # A link takes one part of its sender's band, and that part of the interference.
            gain = gain / (1 + in_band_w / (num_links * radio.link_noise_w(num_links)))
        delay_s = torch.where(sent, radio.delay_s(bits, num_links, power_w, gain), 0)
        if self.reciprocal:
            # Otherwise a device could whisper, and hear its partners for next to nothing.
            sent = sent & phase.peers.both(lateness(delay_s, radio.max_delay_s) == 0)
        if radio.waterfall_db is None:
            return Transfer(sent, dropped, power_w, delay_s)
        receiver = phase.peers.device
        draws = random.uniform_at(f"packet error {index}", pair_key(own_rows(receiver), receiver))
        lost = sent & (draws < radio.packet_error_rate(radio.snr(power_w, gain, num_links)))
        return Transfer(sent, dropped, power_w, delay_s, lost)

    def _divided_w(self, share: Tensor, needed_w: Tensor) -> Tensor:
        """In proportion to need, which gives all of a device's links the same estimated SNR."""
        portion = (needed_w / needed_w.sum(-1, keepdim=True)).nan_to_num_(0)
        chosen_w = portion * (share[..., None] * self.radio.max_power_w)
        return torch.where(self.unlimited[:, None], needed_w, chosen_w)

    def _interference_w(
        self, receiver: Tensor, power_w: Tensor, band: Tensor, position_m: Tensor, random: Random
    ) -> Tensor:
        """What each slot's receiver picks up from third devices in the sender's band."""
        rows = own_rows(band)
        others = rows != rows.T
        gain = self.all_gains(position_m, random).true
        # Each is [networks, device, source].
        heard_w = torch.where(others, gain * power_w.sum(-1)[:, None], 0)
        shares_band = others & (band[..., None] == band[:, None])
        return torch.where(shares_band[:, :, None], take(heard_w, receiver), 0).sum(-1)
