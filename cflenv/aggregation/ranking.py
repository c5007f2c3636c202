"""The lowest few of a device's handful of scores.

Torch's sort takes longer to start than to run on so few, so the CPU has kernels.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.common.kernels import arrays, compilable, kernel
from cflenv.common.tensors import rank


def lowest(scores: Tensor, among: Tensor, count: Tensor) -> Tensor:
    """Marks the ``count`` lowest scores ``among`` the candidates. The first wins a tie.

    Candidates lie along the last axis, which ``count`` lacks. NaN is highest.
    """
    scores = scores.nan_to_num(torch.finfo(scores.dtype).max)
    if compilable(scores) and scores.shape == among.shape == (*count.shape, among.shape[-1]):
        return torch.from_numpy(_lowest(*arrays(scores, among, count)))
    return among & (rank(torch.where(among, scores, torch.inf)) < count[..., None])


@kernel
def _lowest(scores: Any, among: Any, count: Any) -> Any:
    marks = np.zeros(scores.shape, np.bool_)
    for device in np.ndindex(count.shape):
        row = scores[device]
        for candidate in np.flatnonzero(among[device]):
            place = 0
            for rival in range(len(row)):
                place += among[device][rival] and (row[rival], rival) < (row[candidate], candidate)
            marks[device][candidate] = place < count[device]
    return marks


def sum_of_lowest(rows: Tensor, among: Tensor, count: Tensor) -> Tensor:
    """In each of a device's ``rows``, of the ``count`` lowest entries ``among`` the columns."""
    if compilable(rows):
        return torch.from_numpy(_sum_of_lowest(*arrays(rows, among, count)))
    ordered = torch.where(among[..., None, :], rows, torch.inf).sort().values
    place = torch.arange(among.shape[-1], device=among.device)
    return torch.where(place < count[..., None, None], ordered, 0).sum(-1)


@kernel
def _sum_of_lowest(rows: Any, among: Any, count: Any) -> Any:
    sums, ordered = np.empty(rows.shape[:3], rows.dtype), np.empty(rows.shape[3], rows.dtype)
    for network, device, row in np.ndindex(sums.shape):
        for column in range(len(ordered)):
            entry = rows[network, device, row, column]
            ordered[column] = entry if among[network, device, column] else np.inf
        ordered.sort()
        sums[network, device, row] = ordered[: count[network, device]].sum()
    return sums
