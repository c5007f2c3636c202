"""Which columns of a table hold the id, the time and the position, and in which units."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from cflenv.traces import sumo
from cflenv.traces.csv_units import (
    DEGREES,
    FRAMES,
    METERS,
    PER_SECOND,
    PIXELS,
    UNITS,
    simplify,
    unit_in,
)
from cflenv.traces.errors import at_line, quote
from cflenv.traces.options import Coordinates, Options, Role

Candidates = dict[Role, list[int]]


def _any_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words))})"


THING = "(?:node|vehicle|veh|car|agent|device|user|ue|person|taxi|bus|track)"
_TIME = "(?:t|time|timestamp|timesteptime|simtime|datetime|seconds)"
_LAT, _LON = "(?:lat|latitude)", "(?:lon|lng|long|longitude)"
_FRAME = "frames?(?:id|idx|index|no|nr|num|number)?"


def _planar(axis: str) -> list[str]:
    name = f"{axis}(?:pos|position|coord)?"
    units = _any_of([*METERS, *DEGREES, *PIXELS, "in"])
    return [
        f"(?:vehicle|pos|position)?{name}(?:m|meters|metres)?",
        f"(?:vehicle|person|container|pos|position)?{name}{units}?",
    ]


def _geographic(name: str) -> list[str]:
    return [f"{name}(?:deg|degrees)?", name + _any_of(DEGREES)]


# Patterns for simplified names. A later one counts only if no column has an earlier one.
_NAMES: dict[Role, list[str]] = {
    "id": [f"{THING}?id|{THING}", "containerid"],
    "time": [
        f"{_TIME}(?:s|ms|us|ns|sec|seconds|posix|unix|utc)?",
        _TIME + _any_of([*PER_SECOND, *FRAMES, "d"]),
        "date",
        _FRAME,
    ],
    "x": _planar("x"),
    "y": _planar("y"),
    "lat": _geographic(_LAT),
    "lon": _geographic(_LON),
}


class NodeColumns(NamedTuple):
    """The columns of one node in a row. SUMO's converter has a set for each ``kind``."""

    id: int | None
    x: int
    y: int
    kind: str | None = None


@dataclass(frozen=True)
class Columns:
    """Column numbers, and what turns their cells into seconds and into meters or degrees."""

    nodes: list[NodeColumns]
    date: int | None
    time: int
    time_unit: str | None
    coordinates: Coordinates | None
    scale: tuple[float, float]
    sumo_kind: list[int | None] | None  # in SUMO's output: the type, the lane and the edge
    unread: list[str]  # the names of positions that columns= leaves out


def find_candidates(names: list[str], options: Options) -> Candidates:
    """For each role, the columns that ``options`` or the usual names give it."""
    simple = [simplify(name) for name in names]
    found: Candidates = {}
    for role, patterns in _NAMES.items():
        if role in (given := options.columns or {}):
            found[role] = _given(given[role], names)
            continue
        if role == "time" and options.frame_rate:
            patterns = [_FRAME, *patterns]
        found[role] = next(filter(None, (_named(pattern, simple) for pattern in patterns)), [])
    return found


def are_enough(found: Candidates) -> bool:
    return bool(found["time"] and ((found["x"] and found["y"]) or (found["lat"] and found["lon"])))


def choose_columns(line: int, names: list[str], options: Options) -> Columns:
    """Settle on the columns of the header on ``line``, or say what the user has to settle."""
    found = find_candidates(names, options)
    simple = [simplify(name) for name in names]

    def only(role: Role) -> int:
        if len(found[role]) > 1:
            rivals = " or ".join(quote(names[i]) for i in found[role][:3])
            raise at_line(line, f"{role} could be {rivals}; pass columns={{{role!r}: ...}}")
        return found[role][0]

    geographic, time = _uses_lat_lon(line, found, options), only("time")
    date = next((i for i in _named("date", simple) if i != time), None)
    sumo_nodes = [] if geographic else _sumo_nodes(simple, found)
    nodes = [each for each in sumo_nodes if _is_chosen(each, found, options)]
    unread = [names[each.x] for each in sumo_nodes if nodes and each not in nodes]
    if not nodes:
        x, y = only("lon" if geographic else "x"), only("lat" if geographic else "y")
        nodes = [NodeColumns(only("id") if found["id"] else None, x, y)]
    node, x, y, _ = nodes[0]
    if len({node, time, x, y}) < 4:
        raise at_line(line, "columns= gives one column two roles")

    others = [name for i, name in enumerate(names) if name and i not in (date, time, x, y)]
    # Reading many nodes as one would look plausible, so any column that might be the id is asked.
    if node is None and (options.columns or {}).get("id", others or None) is not None:
        raise at_line(
            line,
            f"no id column among {quote(', '.join(names))}; pass columns={{'id': name}}, or "
            "columns={'id': None} for a single node",
        )
    coordinates, scale = _position_units(line, (names[x], names[y]), geographic, options)
    time_unit = _time_unit(line, names[time], options)
    sumo_kind = _sumo_kind(simple, nodes[0])
    return Columns(nodes, date, time, time_unit, coordinates, scale, sumo_kind, unread)


def _given(column: str | int | None, names: list[str]) -> list[int]:
    if not isinstance(column, str):
        return [column] if column is not None and column < len(names) else []
    exact = [i for i, name in enumerate(names) if name == column]
    return exact or [i for i, name in enumerate(names) if name.casefold() == column.casefold()]


def _named(pattern: str, simple: list[str]) -> list[int]:
    return [i for i, name in enumerate(simple) if re.fullmatch(pattern, name)]


def _uses_lat_lon(line: int, found: Candidates, options: Options) -> bool:
    planar, geographic = bool(found["x"] and found["y"]), bool(found["lat"] and found["lon"])
    if not planar and options.coordinates == "meters":
        raise at_line(line, "coordinates='meters', but the columns are latitude and longitude")
    if not (planar and geographic):
        return geographic
    if options.coordinates:
        return options.coordinates == "degrees"
    given = {role for role, column in (options.columns or {}).items() if column is not None}
    if bool(given & {"x", "y"}) != bool(given & {"lat", "lon"}):
        return bool(given & {"lat", "lon"})
    raise at_line(
        line, "has both x, y and lat, lon; pass coordinates='meters' or coordinates='degrees'"
    )


def _sumo_nodes(simple: list[str], found: Candidates) -> list[NodeColumns]:
    """Sets such as ``person_id``, ``person_x`` and ``person_y``, unless x is another column."""
    sets = []
    for kind in sumo.KINDS:
        if all(kind + role in simple for role in ("id", "x", "y")):
            node, x, y = (simple.index(kind + role) for role in ("id", "x", "y"))
            sets.append(NodeColumns(node, x, y, kind))
    if not any(each.x in found["x"] for each in sets):
        return []
    if len(sets) == 1:
        # SUMO itself names the columns after whatever comes first, and puts all kinds in them.
        return [sets[0]._replace(kind=None)]
    return [each for each in sets if each.kind in sumo.NODE_KINDS]


def _is_chosen(node: NodeColumns, found: Candidates, options: Options) -> bool:
    given = (role for role in options.columns or {} if role in NodeColumns._fields)
    return all(getattr(node, role) in found[role] for role in given)


def _sumo_kind(simple: list[str], node: NodeColumns) -> list[int | None] | None:
    prefix = simple[node.x].removesuffix("x")
    wanted = [prefix + name for name in ("type", "lane", "edge")]
    if "timesteptime" not in simple and not {*wanted, "slope"} <= set(simple):
        return None
    return [simple.index(name) if name in simple else None for name in wanted]


def _position_units(
    line: int, names: tuple[str, str], geographic: bool, options: Options
) -> tuple[Coordinates | None, tuple[float, float]]:
    known = DEGREES if geographic else {*METERS, *DEGREES, *PIXELS}
    x_unit, y_unit = (unit if (unit := _unit(name)) in known else None for name in names)
    # A unit that is written once, as in "x, y (km)", holds for both.
    x_unit, y_unit = x_unit or y_unit, y_unit or x_unit
    if x_unit is None or y_unit is None:
        return "degrees" if geographic else None, (1, 1)
    if x_unit in METERS and y_unit in METERS:
        return "meters", (METERS[x_unit], METERS[y_unit])
    if x_unit in DEGREES and y_unit in DEGREES:
        return "degrees", (DEGREES[x_unit], DEGREES[y_unit])
    if options.coordinates:
        return options.coordinates, (1, 1)
    raise at_line(
        line,
        f"{quote(names[0])} and {quote(names[1])} have units that cannot be turned into meters; "
        "convert them, or pass coordinates='meters' to take them as they are",
    )


def _time_unit(line: int, name: str, options: Options) -> str | None:
    unit = _unit(name)
    if options.frame_rate and unit in PER_SECOND:
        raise at_line(line, f"frame_rate is given, but {quote(name)} does not count frames")
    counts_frames = unit in FRAMES or re.fullmatch(_FRAME, simplify(name))
    if counts_frames and not (options.frame_rate or options.time_unit or options.time_format):
        raise at_line(line, f"{quote(name)} counts frames; pass frame_rate=, in frames a second")
    return options.time_unit or (unit if unit in PER_SECOND else None)


def _unit(name: str) -> str | None:
    """The unit in a name, also where nothing sets it off from a usual one, as in ``TIMEMS``."""
    usual = f"(?:{_TIME}|(?:vehicle|pos|position)?[xy](?:pos|position|coord)?|{_LAT}|{_LON})"
    joined = re.fullmatch(f"{usual}({_any_of(UNITS)})", simplify(name))
    return unit_in(name) or (joined[1] if joined else None)
