"""Centerpoints, a block at a time. ``aggregation/geometry.py`` explains the method."""

from typing import Any

import numpy as np

from cflenv.kernels.compiler import compiled
from cflenv.kernels.halfspaces import TOLERANCE, add_plane, cross, dot
from cflenv.kernels.switch import Kernel

# A point's position along a direction is widened by this bound on its own rounding error. A huge
# point then cannot make the slabs miss one another, and it blurs no hull that it is not part of.
ROUNDING = 2.0**-49
# Within these limits, products of two coordinates stay finite in float64.
LARGEST, NARROWEST = float(np.finfo(np.float32).max), 1e-60
MAX_PLANES_TRIED = 100
# Rows of the table of points that edges index: the axes' tips, the origin, then the points.
ORIGIN, FIRST_POINT = 3, 4


@Kernel
def centerpoints(
    own: Any, pool: Any, row: Any, valid: Any, edges: Any, size: int, result: Any
) -> None:
    centers, num_values = result.reshape(own.shape), own.shape[2]
    centers[:] = own
    table = np.zeros((FIRST_POINT + row.shape[2], 3))
    table[:3] = np.eye(3)
    ordered, box = np.empty(row.shape[2]), np.empty((3, 4))
    for network, device in np.ndindex(row.shape[:2]):
        senders = row[network, device][valid[network, device]]
        count = len(senders)
        if not count:
            continue
        depth = (count + size) // (size + 1)
        spanned = edges[: np.searchsorted(edges[:, 0], FIRST_POINT + count)]
        normals, reach = np.empty((3, len(spanned))), np.empty((2 * depth, len(spanned)))
        for begin in range(0, num_values, size):
            width = min(size, num_values - begin)
            table[FIRST_POINT:] = 0
            for axis in range(width):
                for index in range(count):
                    value: Any = np.float64(pool[network, senders[index], begin + axis])
                    value = max(value, -LARGEST) if value < LARGEST else LARGEST
                    table[FIRST_POINT + index, axis] = value
                    for place in range(index):
                        held = ordered[place]
                        ordered[place], value = min(held, value), max(held, value)
                    ordered[index] = value
                floor, ceiling = ordered[depth - 1], ordered[count - depth]
                median = (ordered[(count - 1) // 2] + ordered[count // 2]) / 2
                unit = max(ceiling - floor, NARROWEST)
                box[axis] = floor, ceiling, median, unit
                for index in range(FIRST_POINT, FIRST_POINT + count):
                    table[index, axis] = (table[index, axis] - median) / unit
            _fill_slabs(table, count, spanned, normals, reach)
            found, point = _nearest_point(normals, reach)
            for axis in range(width if found else 0):
                value = box[axis, 2] + box[axis, 3] * point[axis]
                centers[network, device, begin + axis] = min(max(value, box[axis, 0]), box[axis, 1])


@compiled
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
    for point in range(FIRST_POINT, FIRST_POINT + count):
        px, py, pz = table[point, 0], table[point, 1], table[point, 2]
        # From the last row up, so that each row is updated from the old value of the one above.
        for level in range(len(reach) - 1, -1, -1):
            sign = 1.0 - 2 * (level % 2)
            for index in range(len(edges)):
                x, y, z = normals[0, index] * px, normals[1, index] * py, normals[2, index] * pz
                value = sign * (x + y + z) + ROUNDING * (abs(x) + abs(y) + abs(z))
                if level > 1:
                    value = min(value, reach[level - 2, index])
                reach[level, index] = max(reach[level, index], value)


@compiled
def _nearest_point(normals: Any, reach: Any) -> Any:
    unused = (0.0, 0.0, 0.0, 0.0)
    point: Any = (0.0, 0.0, 0.0)
    touching: Any = (unused, unused, unused)
    for _ in range(MAX_PLANES_TRIED):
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
