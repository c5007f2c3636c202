"""Path loss by the carrier frequency: free space, and 3GPP's models.

The urban ones are UMi street canyon of TR 38.901, Table 7.4.1-1, with both antennas at a device's
height. The sidelink ones are those between vehicles of TR 37.885, Table 6.2.1-1.
"""

import math
from typing import Literal

from torch import Tensor

Propagation = Literal[
    "free_space", "urban_los", "urban_nlos", "sidelink_highway", "sidelink_los", "sidelink_nlos"
]

_LIGHT_M_S = 3e8  # as the specification rounds it
_HEIGHT_M, _SURROUNDINGS_HEIGHT_M = 1.5, 1.0
# The loss at 1 m and 1 GHz, and what it gains per decade of distance and of frequency.
_LAWS_DB = {
    "free_space": (20 * math.log10(4 * math.pi * 1e9 / 299_792_458), 20, 20),
    "urban_los": (32.4, 21, 20),
    "urban_nlos": (22.4, 35.3, 21.3),
    "sidelink_highway": (32.4, 20, 20),
    "sidelink_los": (38.77, 16.7, 18.2),
    "sidelink_nlos": (36.85, 30, 18.9),
}


def path_loss_db(propagation: Propagation, distance_m: Tensor, carrier_hz: float) -> Tensor:
    def law(name: str) -> Tensor:
        level, by_distance, by_frequency = _LAWS_DB[name]
        return (
            level + by_frequency * math.log10(carrier_hz / 1e9) + by_distance * distance_m.log10()
        )

    if not propagation.startswith("urban"):
        return law(propagation)
    # Past the breakpoint the ground's reflection takes the exponent from 2.1 to 4.
    breakpoint_m = 4 * (_HEIGHT_M - _SURROUNDINGS_HEIGHT_M) ** 2 * carrier_hz / _LIGHT_M_S
    in_sight = law("urban_los") + 19 * (distance_m / breakpoint_m).clamp(min=1).log10()
    return in_sight if propagation == "urban_los" else in_sight.maximum(law(propagation))
