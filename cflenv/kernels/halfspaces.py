"""The point of a three-dimensional polytope that is nearest to the origin, one plane at a time.

Vectors are tuples of their components, so that the same code serves tensors and compiled scalars.
A plane ``(x, y, z, offset)`` allows the points whose product with its normal is at most ``offset``.
"""

from typing import Any

import torch
from numba.extending import overload, register_jitable

TOLERANCE = 2.0**-25
"""How far outside a plane a point may lie. Planes that are closer than this count as one."""

Vector = tuple[Any, ...]

# Both sides of a choice are computed, and the one that is not taken may divide by zero.
_shared = register_jitable(error_model="numpy")


def _choose(condition: Any, chosen: Any, otherwise: Any) -> Any:
    pairs = zip(chosen, otherwise, strict=True)
    return tuple(torch.where(condition, first, second) for first, second in pairs)


@overload(_choose)
def _choose_scalars(condition, chosen, otherwise):  # type: ignore[no-untyped-def]
    return lambda condition, chosen, otherwise: chosen if condition else otherwise


@_shared
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@_shared
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@_shared
def _outside(point: Vector, plane: Vector) -> Any:
    return dot(point, plane) - plane[3] > TOLERANCE


@_shared
def _slide(point: Vector, along: Vector, plane: Vector) -> Vector:
    """Where the line from ``point`` in the direction ``along`` meets ``plane``."""
    length = (plane[3] - dot(point, plane)) / dot(along, plane)
    return point[0] + length * along[0], point[1] + length * along[1], point[2] + length * along[2]


@_shared
def add_plane(
    plane: Vector, touching: tuple[Vector, Vector, Vector]
) -> tuple[Vector, tuple[Vector, Vector, Vector]]:
    """The new nearest point and the planes that hold it, once ``plane`` has cut off the old one.

    The new point lies on ``plane``; if an earlier plane cuts it off there, on their common line;
    and if another does, at the corner of the three. An unused place in ``touching`` holds zeros.
    """
    zero = 0 * plane[3]
    unused = (zero, zero, zero, zero)
    foot = _slide((zero, zero, zero), plane, plane)
    point, second, third = foot, unused, unused
    for index in range(3):
        line = cross(plane, touching[index])
        moved, corner = _slide(foot, cross(line, plane), touching[index]), unused
        for earlier in range(index):
            blocked = _outside(moved, touching[earlier])
            moved = _choose(blocked, _slide(moved, line, touching[earlier]), moved)
            corner = _choose(blocked, touching[earlier], corner)
        cut_off = _outside(point, touching[index])
        point = _choose(cut_off, moved, point)
        second, third = _choose(cut_off, touching[index], second), _choose(cut_off, corner, third)
    return point, (plane, second, third)
