"""The lowest few of a device's handful of scores."""

import torch
from torch import Tensor

from cflenv.common.tensors import rank


def lowest(scores: Tensor, among: Tensor, count: Tensor) -> Tensor:
    """Marks the ``count`` lowest scores ``among`` the candidates. The first wins a tie.

    Candidates lie along the last axis, which ``count`` lacks. NaN is highest.
    """
    scores = scores.nan_to_num(torch.finfo(scores.dtype).max)
    return among & (rank(torch.where(among, scores, torch.inf)) < count[..., None])


def sum_of_lowest(rows: Tensor, among: Tensor, count: Tensor) -> Tensor:
    """In each of a device's ``rows``, of the ``count`` lowest entries ``among`` the columns."""
    ordered = torch.where(among[..., None, :], rows, torch.inf).sort().values
    place = torch.arange(among.shape[-1], device=among.device)
    return torch.where(place < count[..., None, None], ordered, 0).sum(-1)
