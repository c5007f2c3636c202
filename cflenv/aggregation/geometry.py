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
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.aggregation.halfspaces import TOLERANCE, add_plane, cross, dot
from cflenv.common.kernels import arrays, compilable, kernel
from cflenv.common.types import Inbox

MAX_DIMENSIONS = 3
MAX_POINTS = 64
"""The work grows as ``points ** (dimensions + 1)``."""

# A point's position along a direction is widened by this bound on its own rounding error. A huge
# point then cannot make the slabs miss one another, and it blurs no hull that it is not part of.
_ROUNDING = 2.0**-49
# Within these limits, products of two coordinates stay finite in float64.
_LARGEST, _NARROWEST = float(np.finfo(np.float32).max), 1e-60
_MAX_PLANES_TRIED = 100
_VALUES_PER_CHUNK = 2**22
# Rows of the table of points that `_edges` indexes: the axes' tips, the origin, then the points.
_ORIGIN, _FIRST_POINT = 3, 4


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
    if compilable(own, inbox.pool):
        inputs = arrays(own, inbox.pool, inbox.row, inbox.valid)
        return torch.from_numpy(_centerpoints(*inputs, edges, size))
    if not inbox.valid.numel():
        return own.clone()

    messages = inbox.messages().double().nan_to_num(_LARGEST).clamp(-_LARGEST, _LARGEST)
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
    spanners = [*range(size), *range(_FIRST_POINT, _FIRST_POINT + num_points)]
    rows = []
    for chosen in combinations(spanners, size):
        *others, last = chosen
        # A single point spans nothing, and is only the place that the plane goes through.
        if last >= _FIRST_POINT and (
            last == _FIRST_POINT or max(others, default=0) >= _FIRST_POINT
        ):
            ends = [(last, each) if each >= _FIRST_POINT else (each, _ORIGIN) for each in others]
            first, second = sorted([*ends, *((axis, _ORIGIN) for axis in unused_axes)])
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
    unit = (ceiling - floor).clamp(min=_NARROWEST)
    points = torch.where(valid[..., None], (points - median) / unit, 0)

    frame = torch.eye(_FIRST_POINT, 3, dtype=points.dtype, device=points.device)
    table = torch.cat([frame.expand(*points.shape[:-2], -1, -1), points], -2)
    a, b, c, d = table[..., edges, :].unbind(-2)
    normals = torch.linalg.cross(a - b, c - d)
    normals = normals / normals.abs().sum(-1, keepdim=True).clamp(min=1e-300)
    normals = torch.cat([normals, -normals], -2)
    reach = points @ normals.mT + _ROUNDING * points.abs() @ normals.abs().mT
    planes = torch.cat([normals, at_place(reach, count - depth).mT + TOLERANCE], -1)

    point = torch.zeros_like(median)
    touching = (torch.zeros_like(planes[..., :1, :]).unbind(-1),) * 3
    for _ in range(_MAX_PLANES_TRIED):
        excess, worst = (normals @ point.mT - planes[..., 3:]).max(-2, keepdim=True)
        outside = excess > TOLERANCE
        if not outside.any():
            break
        moved, touching = add_plane(planes.take_along_dim(worst, -2).unbind(-1), touching)
        point = torch.where(outside, torch.stack(moved, -1), point)
    return (median + unit * point).clamp(floor, ceiling).masked_fill(outside, torch.nan)[..., 0, :]


@kernel
def _centerpoints(own: Any, pool: Any, row: Any, valid: Any, edges: Any, size: int) -> Any:
    centers, num_values = own.copy(), own.shape[2]
    table = np.zeros((_FIRST_POINT + row.shape[2], 3))
    table[:3] = np.eye(3)
    ordered, box = np.empty(row.shape[2]), np.empty((3, 4))
    for network, device in np.ndindex(row.shape[:2]):
        senders = row[network, device][valid[network, device]]
        count = len(senders)
        if not count:
            continue
        depth = (count + size) // (size + 1)
        spanned = edges[: np.searchsorted(edges[:, 0], _FIRST_POINT + count)]
        normals, reach = np.empty((3, len(spanned))), np.empty((2 * depth, len(spanned)))
        for begin in range(0, num_values, size):
            width = min(size, num_values - begin)
            table[_FIRST_POINT:] = 0
            for axis in range(width):
                for index in range(count):
                    value: Any = np.float64(pool[network, senders[index], begin + axis])
                    value = max(value, -_LARGEST) if value < _LARGEST else _LARGEST
                    table[_FIRST_POINT + index, axis] = value
                    for place in range(index):
                        held = ordered[place]
                        ordered[place], value = min(held, value), max(held, value)
                    ordered[index] = value
                floor, ceiling = ordered[depth - 1], ordered[count - depth]
                median = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
                unit = max(ceiling - floor, _NARROWEST)
                box[axis, 0], box[axis, 1], box[axis, 2], box[axis, 3] = (
                    floor,
                    ceiling,
                    median,
                    unit,
                )
                for index in range(_FIRST_POINT, _FIRST_POINT + count):
                    table[index, axis] = (table[index, axis] - median) / unit
            _fill_slabs(table, count, spanned, normals, reach)
            found, point = _nearest_point(normals, reach)
            for axis in range(width if found else 0):
                value = box[axis, 2] + box[axis, 3] * point[axis]
                centers[network, device, begin + axis] = min(max(value, box[axis, 0]), box[axis, 1])
    return centers


@kernel
def _fill_slabs(table: Any, count: int, edges: Any, normals: Any, reach: Any) -> None:
    """Rows 2i and 2i + 1 of ``reach`` get the i-th farthest reach along and against each normal."""
    for index in range(len(edges)):
        a, b, c, d = edges[index, 0], edges[index, 1], edges[index, 2], edges[index, 3]
        x, y, z = cross(
            (table[a, 0] - table[b, 0], table[a, 1] - table[b, 1], table[a, 2] - table[b, 2]),
            (table[c, 0] - table[d, 0], table[c, 1] - table[d, 1], table[c, 2] - table[d, 2]),
        )
        scale = 1 / max(abs(x) + abs(y) + abs(z), 1e-300)
        normals[0, index], normals[1, index], normals[2, index] = x * scale, y * scale, z * scale
    reach[:] = -np.inf
    for point in range(_FIRST_POINT, _FIRST_POINT + count):
        px, py, pz = table[point, 0], table[point, 1], table[point, 2]
        # From the last row up, so that each row is updated from the old value of the one above.
        for level in range(len(reach) - 1, -1, -1):
            sign = 1.0 - 2 * (level % 2)
            for index in range(len(edges)):
                x, y, z = normals[0, index] * px, normals[1, index] * py, normals[2, index] * pz
                value = sign * (x + y + z) + _ROUNDING * (abs(x) + abs(y) + abs(z))
                if level > 1:
                    value = min(value, reach[level - 2, index])
                reach[level, index] = max(reach[level, index], value)


@kernel
def _nearest_point(normals: Any, reach: Any) -> Any:
    unused = (0.0, 0.0, 0.0, 0.0)
    point: Any = (0.0, 0.0, 0.0)
    touching: Any = (unused, unused, unused)
    for _ in range(_MAX_PLANES_TRIED):
        largest, worst = 2 * TOLERANCE, unused
        for index in range(normals.shape[1]):
            x, y, z = normals[0, index], normals[1, index], normals[2, index]
            along, ahead, behind = dot((x, y, z), point), reach[-2, index], reach[-1, index]
            if along - ahead > largest:
                largest, worst = along - ahead, (x, y, z, ahead + TOLERANCE)
            if -along - behind > largest:
                largest, worst = -along - behind, (-x, -y, -z, behind + TOLERANCE)
        if largest == 2 * TOLERANCE:
            return np.isfinite(dot(point, point)), point
        point, touching = add_plane(worst, touching)
    return False, point
