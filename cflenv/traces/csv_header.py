"""Finding where a table starts, its separator and the names of its columns."""

import csv
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, product
from statistics import mode

from cflenv.traces.csv_cells import is_blank, is_number
from cflenv.traces.csv_columns import are_enough, find_candidates
from cflenv.traces.errors import TraceError, at_line, quote
from cflenv.traces.options import Options

_MAX_HEADER_LINE = 50
_MAX_HEADER_CHARS = 20_000
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Header:
    """The row above the data. Without one, the columns are named by their numbers."""

    line: int
    separator: str
    names: list[str]
    data_line: int


def find_header(lines: Iterable[str], options: Options) -> Header:
    top = [text[:_MAX_HEADER_CHARS] for text in islice(lines, _MAX_HEADER_LINE)]
    numbers = {role: n for role, n in (options.columns or {}).items() if isinstance(n, int)}
    position = [numbers[role] for role in numbers if role not in ("id", "time")]
    if "time" in numbers and len(position) >= 2:
        return _above_first_data(top, numbers["time"], position, 1 + max(numbers.values()))
    return _by_names(top, options)


def _by_names(top: list[str], options: Options) -> Header:
    """The first row that names a time and a position, under any separator."""
    header: Header | None = None
    closest: tuple[int, int, list[str]] = (0, 0, [])
    # Spaces come last, since a title in plain words may well mention time, x and y.
    for separators in (_SEPARATORS, " "):
        for (line, text), separator in product(enumerate(top, 1), separators):
            names = _split(text, separator)
            if header and header.line == line:
                continue
            if header and any(map(is_number, names)):
                break
            if are_enough(found := find_candidates(names, options)):
                # Of two such rows with no data between them, the first is a title or a comment.
                header = Header(line, separator, names, line + 1)
            elif (score := sum(map(bool, found.values()))) > closest[0]:
                closest = (score, line, names)
        if header:
            return header

    wanted = "a time column and either x and y or lat and lon"
    advice = (
        "name them, as in columns={'time': 'when', 'x': 'east', 'y': 'north'}, or number them "
        "from 0, as in columns={'id': 0, 'time': 1, 'lon': 2, 'lat': 3}"
    )
    _, line, names = closest
    if not names:
        raise TraceError(f"lines 1 to {_MAX_HEADER_LINE} have no header with {wanted}; {advice}")
    raise at_line(line, f"the header {quote(', '.join(names))} needs {wanted}; {advice}")


def _above_first_data(top: list[str], time: int, position: list[int], min_width: int) -> Header:
    """For numbered columns. The separator and the width are those of most rows."""

    def is_data(row: list[str]) -> bool:
        return (
            len(row) >= min_width
            and not _counts_columns(row)
            and bool(re.search(r"\d", row[time]))
            and any(is_number(row[i]) or is_blank(row[i]) for i in position)
        )

    tables = {each: [_split(text, each) for text in top] for each in _SEPARATORS + " "}
    separator = max(tables, key=lambda each: sum(map(is_data, tables[each])))
    rows = tables[separator]
    data = [i for i, row in enumerate(rows) if is_data(row)]
    if not data:
        raise TraceError(
            f"lines 1 to {_MAX_HEADER_LINE} have no time and position in the given columns, "
            "which count from 0"
        )
    first, width = data[0], mode(len(rows[i]) for i in data)
    for i in reversed(range(first)):
        if len(rows[i]) >= min_width and all(rows[i][column] for column in position):
            names = rows[i] + [""] * (width - len(rows[i]))
            return Header(i + 1, separator, names, i + 2)
    return Header(first + 1, separator, [f"column {i}" for i in range(width)], first + 1)


def _counts_columns(row: list[str]) -> bool:
    """Whether this is the header that pandas gives columns without names."""
    names = row if row[0] else row[1:]
    return names == [str(i) for i in range(len(names))]


def _split(text: str, separator: str) -> list[str]:
    with suppress(csv.Error):
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        names = [cell.strip() for cell in cells]
        # numpy.savetxt puts "# " before the header.
        return names[1:] if separator == " " and names[:1] == ["#"] else names
    return []
