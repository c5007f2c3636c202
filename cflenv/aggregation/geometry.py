"""Centerpoints in one to three dimensions.

A centerpoint of n points has Tukey depth r = ⌈n / (d + 1)⌉: along every direction it lies between
the r-th lowest and the r-th highest point, and so in the hull of any n − r + 1 of them. Finitely
many directions decide this: the normals of the planes that points and coordinate axes span. These
are the faces of any such hull once it is padded by a small cube, so they also serve for flat hulls
and repeated points, and a point that misses no slab by more than ε is within ε of each hull.

Of all centerpoints we take the nearest to the coordinate-wise median. Lengths are in units of the
range between each coordinate's r-th lowest and highest values, which r − 1 points cannot stretch.
"""

from functools import cache
from itertools import combinations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv import kernels
from cflenv.common.types import Inbox
from cflenv.kernels.geometry import (
    FIRST_POINT,
    LARGEST,
    MAX_PLANES_TRIED,
    NARROWEST,
    ORIGIN,
    ROUNDING,
)
from cflenv.kernels.halfspaces import TOLERANCE, add_plane

MAX_DIMENSIONS = 3
MAX_POINTS = 64
"""The work grows as ``points ** (dimensions + 1)``."""

_VALUES_PER_CHUNK = 2**22


def centerpoints(own: Tensor, inbox: Inbox, size: int) -> Tensor:
    """The centerpoint of the messages in each block of ``size`` consecutive coordinates.

    The last block is filled up with zeros. NaN counts as infinity. A device without messages gets
    ``own``, and so would a block in which the search did not end.
    """
    if inbox.valid.shape[-1] > MAX_POINTS:
        raise ValueError(
            f"centerpoints are computed for at most {MAX_POINTS} neighbors, "
            f"got {inbox.valid.shape[-1]}"
        )
    edges = _edges(inbox.valid.shape[-1], size)
    if kernels.geometry.centerpoints.accepts(own, inbox.pool):
        inputs = own, inbox.pool, inbox.row, inbox.valid, edges, size
        return kernels.geometry.centerpoints.fill(own.shape, *inputs)
    if not inbox.valid.numel():
        return own.clone()

    messages = inbox.messages().double().nan_to_num(LARGEST).clamp(-LARGEST, LARGEST)
    blocks = pad(messages, (0, -own.shape[-1] % size)).unflatten(-1, (-1, size)).transpose(2, 3)
    valid, indices = inbox.valid[:, :, None], torch.tensor(edges, device=own.device)
    chunks = blocks.split(max(_VALUES_PER_CHUNK // (valid.numel() * len(edges)), 1), 2)
    found = [_search(pad(each, (0, 3 - size)), valid, indices, size) for each in chunks]
    center = torch.cat(found, 2)[..., :size].flatten(2)[..., : own.shape[-1]]
    return torch.where(center.isfinite(), center.to(own.dtype), own)


@cache
def _edges(num_points: int, size: int) -> np.ndarray:
    """Rows (a, b, c, d), for the directions ``(a − b) × (c − d)``; ``a`` never decreases."""
    unused_axes = range(size, 3)
    spanners = [*range(size), *range(FIRST_POINT, FIRST_POINT + num_points)]
    rows = []
    for chosen in combinations(spanners, size):
        *others, last = chosen
        # A single point spans nothing, and is only the place that the plane goes through.
        if last >= FIRST_POINT and (last == FIRST_POINT or max(others, default=0) >= FIRST_POINT):
            ends = [(last, each) if each >= FIRST_POINT else (each, ORIGIN) for each in others]
            first, second = sorted([*ends, *((axis, ORIGIN) for axis in unused_axes)])
            rows.append((*second, *first))
    return np.array(sorted(rows), np.int64).reshape(-1, 4)


def _search(points: Tensor, valid: Tensor, edges: Tensor, size: int) -> Tensor:
    """``[..., points, 3]`` to ``[..., 3]``, which is not finite where nothing was found."""
    count = valid.sum(-1)[..., None, None]
    depth = (count + size) // (size + 1)

    def at_place(values: Tensor, place: Tensor) -> Tensor:
        ordered = values.masked_fill(~valid[..., None], torch.inf).sort(-2).values
        return ordered.take_along_dim(place.clamp(min=0), -2)

    floor, ceiling = at_place(points, depth - 1), at_place(points, count - depth)
    median = (at_place(points, (count - 1) // 2) + at_place(points, count // 2)) / 2
    unit = (ceiling - floor).clamp(min=NARROWEST)
    points = torch.where(valid[..., None], (points - median) / unit, 0)

    frame = torch.eye(FIRST_POINT, 3, dtype=points.dtype, device=points.device)
    table = torch.cat([frame.expand(*points.shape[:-2], -1, -1), points], -2)
    a, b, c, d = table[..., edges, :].unbind(-2)
    normals = torch.linalg.cross(a - b, c - d)
    normals = normals / normals.abs().sum(-1, keepdim=True).clamp(min=1e-300)
    normals = torch.cat([normals, -normals], -2)
    reach = points @ normals.mT + ROUNDING * points.abs() @ normals.abs().mT
    planes = torch.cat([normals, at_place(reach, count - depth).mT + TOLERANCE], -1)

    point = torch.zeros_like(median)
    touching = (torch.zeros_like(planes[..., :1, :]).unbind(-1),) * 3
    for _ in range(MAX_PLANES_TRIED):
        excess, worst = (normals @ point.mT - planes[..., 3:]).max(-2, keepdim=True)
        outside = excess > TOLERANCE
        if not outside.any():
            break
        moved, touching = add_plane(planes.take_along_dim(worst, -2).unbind(-1), touching)
        point = torch.where(outside, torch.stack(moved, -1), point)
    return (median + unit * point).clamp(floor, ceiling).masked_fill(outside, torch.nan)[..., 0, :]
