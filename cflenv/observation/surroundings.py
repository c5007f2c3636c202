"""The raw material of observations."""

from dataclasses import dataclass

from torch import Tensor

from cflenv.common.neighbor_table import NeighborTable
from cflenv.network.graph import Peers


@dataclass(frozen=True)
class Sketches:
    """Random projections of the models, ``[networks, devices, size]``."""

    own: Tensor  # what each device believes that it broadcast
    reported: Tensor


@dataclass(frozen=True)
class Spectrum:
    """How each neighbor's message would be heard, ``[networks, devices, k]``."""

    band: Tensor  # counted from 1, over the number of bands
    interference: Tensor  # over the signal, if all in that band sent at one power


@dataclass(frozen=True)
class Surroundings:
    """Tensors cover all devices unless they say otherwise.

    Those of links cover the agents, or all devices where beacons carry links' records.
    """

    num_agents: int
    neighbors: Peers
    device_id: Tensor  # [networks, devices]
    position_m: Tensor  # [networks, devices, 2]
    present: Tensor  # [networks, devices], who takes part in this round
    reported_loss: Tensor  # [networks, devices]
    training_loss: Tensor  # [networks, agents], what each believes that it reported
    usual_loss: Tensor  # [networks, agents, k], from :func:`note_reports`
    own_loss: Tensor  # [networks, agents], what the last reward was taken on
    gain: Tensor  # of links, as the device estimates it
    budget_share: Tensor  # of links: of p_max, for one of the usual number
    charge: Tensor  # [networks, agents], the share of the battery that is left
    neighbor_table: NeighborTable
    round: Tensor  # [networks]
    num_rounds: int
    sketches: Sketches | None = None
    spectrum: Spectrum | None = None
    slanders: Tensor | None = None  # [networks, devices], who broadcasts its verdicts reversed

    @property
    def linkers(self) -> slice:
        """The devices that the tensors of links cover."""
        return slice(self.gain.shape[1])
