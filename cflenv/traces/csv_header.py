"""Finding a table's header row, its separator and the columns that matter."""

import csv
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product

from cflenv.traces.errors import TraceError, at_line, quote
from cflenv.traces.options import Coordinates, Options, Role

_MAX_HEADER_LINE = 50
_MAX_HEADER_CHARS = 20_000

# Patterns for names in lower case with only their letters and digits: "Time (s)" is "times".
_THING = "(?:node|vehicle|veh|car|agent|device|user|ue|person|taxi|bus|track)"
_METERS = "(?:m|meters|metres)?"
_DEGREES = "(?:deg|degrees)?"
_NAMES: dict[Role, str] = {
    "id": f"{_THING}?id|{_THING}",
    "time": "(?:t|time|timestamp|timesteptime|simtime|datetime|seconds)"
    "(?:(?P<unit>s|ms|us|ns)|sec|seconds|posix|unix|utc)?",
    "x": f"(?:vehicle|pos|position)?x(?:pos|position|coord)?{_METERS}",
    "y": f"(?:vehicle|pos|position)?y(?:pos|position|coord)?{_METERS}",
    "lat": f"(?:lat|latitude){_DEGREES}",
    "lon": f"(?:lon|lng|long|longitude){_DEGREES}",
}


@dataclass(frozen=True)
class Header:
    """Where a table starts and what its columns hold. ``id`` to ``y`` are column numbers."""

    line: int
    separator: str
    names: list[str]
    id: int | None
    date: int | None
    time: int
    x: int
    y: int
    coordinates: Coordinates | None
    time_unit: str | None


def find_header(lines: Iterable[str], options: Options) -> Header:
    """The first row that names a time and a position, under any separator."""
    columns = options.columns or {}
    closest: tuple[int, int, list[str]] = (0, 0, [])
    top = list(enumerate((text[:_MAX_HEADER_CHARS] for text in islice(lines, _MAX_HEADER_LINE)), 1))
    # Spaces come last, since a title in plain words may well mention time, x and y.
    for separators in (",;\t|", " "):
        for (line, text), separator in product(top, separators):
            names = _split(text, separator)
            found = {role: _matches(role, names, columns) for role in _NAMES}
            if found["time"] and ((found["x"] and found["y"]) or (found["lat"] and found["lon"])):
                return _choose_columns(line, separator, names, found, options)
            if (score := sum(map(bool, found.values()))) > closest[0]:
                closest = (score, line, names)

    wanted = "a time column and either x and y or lat and lon"
    advice = "name them, as in columns={'time': 'when', 'x': 'east', 'y': 'north'}"
    _, line, names = closest
    if not names:
        raise TraceError(f"lines 1 to {_MAX_HEADER_LINE} have no header with {wanted}; {advice}")
    raise at_line(line, f"the header {quote(', '.join(names))} needs {wanted}; {advice}")


def _split(text: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        names = [cell.strip() for cell in cells]
        # numpy.savetxt puts "# " before the header.
        return names[1:] if separator == " " and names[:1] == ["#"] else names
    return []


def _simplify(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold().replace("µ", "u").replace("μ", "u"))


def _matches(role: Role, names: list[str], columns: Mapping[Role, str | None]) -> list[int]:
    if role in columns:
        if (given := columns[role]) is None:
            return []
        exact = [i for i, name in enumerate(names) if name == given]
        return exact or [i for i, name in enumerate(names) if name.casefold() == given.casefold()]
    found = _named(_NAMES[role], names)
    return found or (_named("date", names) if role == "time" else [])


def _named(pattern: str, names: list[str]) -> list[int]:
    return [i for i, name in enumerate(names) if re.fullmatch(pattern, _simplify(name))]


def _choose_columns(
    line: int, separator: str, names: list[str], found: dict[Role, list[int]], options: Options
) -> Header:
    def only(role: Role) -> int:
        if len(found[role]) > 1:
            rivals = " or ".join(quote(names[i]) for i in found[role][:3])
            raise at_line(line, f"{role} could be {rivals}; pass columns={{{role!r}: ...}}")
        return found[role][0]

    degrees = _uses_lat_lon(line, found, options)
    time, x, y = only("time"), only("lon" if degrees else "x"), only("lat" if degrees else "y")
    date = next((i for i in _named("date", names) if i != time), None)

    others = [name for i, name in enumerate(names) if name and i not in (date, time, x, y)]
    columns = options.columns or {}
    # Reading many nodes as one would look plausible, so any column that might be the id is asked.
    if not found["id"] and columns.get("id", others or None) is not None:
        raise at_line(
            line,
            f"no id column among {quote(', '.join(names))}; pass columns={{'id': name}}, or "
            "columns={'id': None} for a single node",
        )

    coordinates: Coordinates | None = None
    if degrees:
        coordinates = "degrees"
    elif _simplify(names[x]).endswith(("m", "meters", "metres")):
        coordinates = "meters"
    spelled = re.fullmatch(_NAMES["time"], _simplify(names[time]))
    time_unit = options.time_unit or (spelled["unit"] if spelled else None)
    node = only("id") if found["id"] else None
    return Header(line, separator, names, node, date, time, x, y, coordinates, time_unit)


def _uses_lat_lon(line: int, found: dict[Role, list[int]], options: Options) -> bool:
    planar, geographic = bool(found["x"] and found["y"]), bool(found["lat"] and found["lon"])
    if not planar and options.coordinates == "meters":
        raise at_line(line, "coordinates='meters', but the columns are latitude and longitude")
    if not (planar and geographic):
        return geographic
    if options.coordinates:
        return options.coordinates == "degrees"
    given = {role for role, name in (options.columns or {}).items() if name}
    if bool(given & {"x", "y"}) != bool(given & {"lat", "lon"}):
        return bool(given & {"lat", "lon"})
    raise at_line(
        line, "has both x, y and lat, lon; pass coordinates='meters' or coordinates='degrees'"
    )
