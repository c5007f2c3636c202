"""The running means of the losses that neighbors report."""

from torch import Tensor

from cflenv.common.neighbor_table import NeighborTable
from cflenv.common.tensors import take
from cflenv.network.graph import own_rows
from cflenv.observation.scales import scaled_loss

NEWEST_REPORT_SHARE = 0.2
_FEW_DEVICES = 128


def no_reports(like: Tensor, num_devices: int, k: int) -> NeighborTable:
    """k columns would do, but one for every device is quicker while there are few."""
    capacity = num_devices if num_devices <= _FEW_DEVICES else k
    return NeighborTable.blank(like, num_devices, capacity, {"usual_loss": 0.0})


def note_reports(
    reports: NeighborTable, neighbor: Tensor, loss: Tensor, round: Tensor
) -> tuple[NeighborTable, Tensor]:
    """Adds each ``neighbor``'s reported ``loss`` to its running mean, and gives those means too.

    A neighbor that has left the k nearest starts anew.
    """
    notes, round = reports.read(neighbor), round[:, None, None]
    stayed = notes["heard_round"] == round - 1
    usual = take(scaled_loss(loss), neighbor).lerp_(
        notes["usual_loss"], stayed * (1 - NEWEST_REPORT_SHARE)
    )
    heard = neighbor != own_rows(neighbor)
    return reports.write(neighbor, heard, {"heard_round": round, "usual_loss": usual}), usual
