"""What holds for SUMO's output in every format."""

from collections.abc import Mapping
from typing import Any

NODE_KINDS = ("vehicle", "person")
KINDS = (*NODE_KINDS, "container")

_NO_POSITION = -(2.0**30)
# SUMO and its exporters shift that value like any other, by up to a UTM offset.
_MAX_SHIFT_M = 2e7
_DEFAULT_TYPES = {
    "DEFAULT_VEHTYPE": "vehicle",
    "DEFAULT_PEDTYPE": "person",
    "DEFAULT_CONTAINERTYPE": "container",
}


def is_nowhere(x: Any, y: Any) -> Any:
    """Whether numbers or arrays hold SUMO's mark for "no position"."""
    return (abs(x - _NO_POSITION) < _MAX_SHIFT_M) & (abs(y - _NO_POSITION) < _MAX_SHIFT_M)


def kind_of_row(type_name: str, lane: str, edge: str) -> str:
    """SUMO's own CSV has all kinds in the same columns. Only vehicles have a lane."""
    return _DEFAULT_TYPES.get(type_name) or ("person" if edge and not lane else "vehicle")


def prefix_namesakes(names: list[str], nodes: Mapping[str, Mapping[str, int]]) -> None:
    """Rename a person who has a vehicle's id. ``nodes`` finds a node by its kind and id."""
    taken = set(names)
    for name, node in nodes["person"].items():
        if name in nodes["vehicle"]:
            while name in taken:
                name = f"person:{name}"
            taken.add(name)
            names[node] = name
