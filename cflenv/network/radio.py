"""OFDMA delay and the power that meets a deadline."""

import math
from typing import Annotated, Any, Self

from pydantic import Field
from torch import Tensor

from cflenv.common.bounds import (
    Count,
    Positive,
)
from cflenv.common.settings import Settings
from cflenv.network.quantization import Bits

# More bits per hertz than any power could carry; the cap keeps powers finite in float32.
_MAX_BITS_PER_HZ = 64


class Radio(Settings):
    """What each device's radio has to work with."""

    per_network = ("radio.bandwidth_hz", "radio.max_power_w", "radio.noise_w", "radio.margin_db")

    bandwidth_hz: Positive | None = None
    """W, which a device splits evenly over its outgoing links. Unset: it follows the model's size
    and a trace's distances, so that the power budget binds as it does in the preset."""
    bandwidth_per_weight_hz: Positive = 25.1505117
    """An unset W is this times the model's number of weights: 83.55 kHz on ``small``."""
    max_delay_s: Positive = 0.5
    """Γ, the deadline for a message."""
    max_power_w: Positive = 0.01
    """p_max, a device's budget over all of its links."""
    noise_w: Positive = 1e-14
    """σ², the noise power on a link of any width, unless ``noise_figure_db`` is set."""
    noise_figure_db: Annotated[float, Field(ge=0, le=60)] | None = None
    """The receiver's noise figure. If it is set, σ² is that much above the noise density times the
    link's share of W."""
    noise_density_dbm_hz: Annotated[float, Field(ge=-250, le=0)] = -174.0
    """N₀, which counts only beside ``noise_figure_db``. The default is thermal noise at 290 K."""
    waterfall_db: Annotated[float, Field(ge=-60, le=100)] | None = None
    """m in the packet error rate 1 − exp(−m / SINR). Unset: only lateness loses a message."""
    margin_db: Annotated[float, Field(ge=0, le=60)] = 0.0
    """Power beyond the least that the estimate calls for, against its error and interference."""
    bits_per_value: Bits = 32
    """Below 32, messages are rounded to this many bits, and the payload A shrinks."""
    num_bands: Count | None = None
    """Bands of width W. Each round a sender draws one, and interferes with all who drew the
    same. Unset: every sender has a band of its own."""

    def sized(self, num_weights: int, stretch: float = 1.0) -> Self:
        """The radio with its bandwidth set, by default to ``stretch`` times the model's share."""
        following_hz = float(f"{self.bandwidth_per_weight_hz * num_weights * stretch:.7g}")
        return self.model_copy(update={"bandwidth_hz": self.bandwidth_hz or following_hz})

    def link_noise_w(self, num_links: Tensor | int = 1) -> Any:
        """σ² on each of a sender's links."""
        if self.noise_figure_db is None:
            return self.noise_w
        density_w_hz = 10 ** ((self.noise_density_dbm_hz + self.noise_figure_db - 30) / 10)
        return density_w_hz * self._bandwidth_hz / num_links

    def snr(self, power_w: Tensor | float, gain: Tensor, num_links: Tensor | int = 1) -> Tensor:
        return power_w * gain / self.link_noise_w(num_links)

    def bits_per_hz(
        self, power_w: Tensor | float, gain: Tensor, num_links: Tensor | int = 1
    ) -> Tensor:
        """Shannon's ``log₂(1 + p·h/σ²)``."""
        return self.snr(power_w, gain, num_links).log1p() / math.log(2)

    def packet_error_rate(self, sinr: Tensor) -> Tensor:
        """As in Chen et al., *A Joint Learning and Communications Framework for Federated Learning
        over Wireless Networks*."""
        assert self.waterfall_db is not None
        return -(-(10 ** (self.waterfall_db / 10)) / sinr).expm1()

    @property
    def _bandwidth_hz(self) -> float:
        if self.bandwidth_hz is None:
            raise ValueError("the bandwidth follows the model: call sized() first")
        return self.bandwidth_hz

    def delay_s(
        self, payload_bits: Tensor | int, num_links: Tensor, power_w: Tensor, gain: Tensor
    ) -> Tensor:
        """Yang's eq. 12: ``A / (W / links · log₂(1 + p·h/σ²))``."""
        return (
            num_links
            * (payload_bits / self._bandwidth_hz)
            / self.bits_per_hz(power_w, gain, num_links)
        )

    def least_power_w(self, payload_bits: Tensor | int, num_links: Tensor, gain: Tensor) -> Tensor:
        """Yang's eq. 25, the power whose delay is Γ, ``σ²/h · (2^(A·links/(W·Γ)) − 1)``, times the
        margin."""
        floor_w = self.link_noise_w(num_links) * 10 ** (self.margin_db / 10)
        return self.least_sinr(payload_bits, num_links) * floor_w / gain

    def least_sinr(self, payload_bits: Tensor | int, num_links: Tensor) -> Tensor:
        """At which the delay is Γ."""
        bits_per_hz = num_links * (payload_bits / (self._bandwidth_hz * self.max_delay_s))
        return (bits_per_hz.clamp(max=_MAX_BITS_PER_HZ) * math.log(2)).expm1()
