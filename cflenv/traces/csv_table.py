"""Tables with a row per node and time."""

import csv
import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from cflenv.traces.csv_cells import TimeColumn, find_decimal_mark, parse_cell
from cflenv.traces.csv_header import Header, find_header
from cflenv.traces.errors import at_line
from cflenv.traces.options import Options
from cflenv.traces.samples import Samples
from cflenv.traces.source import read_lines
from cflenv.traces.values import CLOCK

_BLANK = {"", "nan", "na", "n/a", "#n/a", "null"}
_SUMMARIES = {"total", "totals", "grand total", "sum", "average"}


def read_csv(path: Path, options: Options) -> Samples:
    """Read rows in any order. One with a blank position says that its node is absent."""
    header = find_header(read_lines(path), options)
    numeric = (header.time, header.x, header.y)
    cells = ((line, row[column]) for line, row in _rows(path, header) for column in numeric)
    mark = options.decimal or find_decimal_mark(cells, header.separator)
    times = TimeColumn(mark, header.time_unit, options.time_format)
    x_name, y_name = header.names[header.x], header.names[header.y]

    samples = Samples(header.coordinates)
    nodes: dict[str, int] = {}
    for line, row in _rows(path, header):
        # Pasted text brings no-break spaces, which would split one node into two that look alike.
        name = "0" if header.id is None else " ".join(row[header.id].split())
        absent = row[header.x].lower() in _BLANK and row[header.y].lower() in _BLANK
        if not nodes and not absent and not any(c.isdigit() for i in numeric for c in row[i]):
            raise at_line(line, "has no numbers; units belong in the header, as in 'time (ms)'")
        if name.lower() in _SUMMARIES:
            raise at_line(line, f"{name!r} is a summary row, not a node; remove it")
        if not name:
            if absent:  # SUMO's converter writes such a row for a timestep without vehicles.
                continue
            raise at_line(line, "the id is blank")
        x = y = math.nan
        if not absent:
            x = parse_cell(row[header.x], mark, x_name, line)
            y = parse_cell(row[header.y], mark, y_name, line)
        time = row[header.time]
        if header.date is not None and CLOCK.match(time):
            time = f"{row[header.date]} {time}"
        if name not in nodes:
            nodes[name] = samples.new_node(name)
        samples.add(nodes[name], times.parse(time, line), x, y, line)
    times.check_column(len(nodes))
    samples.calendar = times.calendar
    return samples


def _rows(path: Path, header: Header) -> Iterator[tuple[int, list[str]]]:
    """The data rows with their line numbers, without blank rows, comments and repeated headers."""
    used = (header.id, header.date, header.time, header.x, header.y)
    needed = 1 + max(column for column in used if column is not None)
    width = len(header.names)
    lines = islice(read_lines(path), header.line, None)
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    line = header.line + 1
    try:
        for cells in reader:
            row = [cell.strip() for cell in cells]
            # A stray quote would otherwise swallow the rows below it without a word.
            if any(cell.count(header.separator) >= needed and "\n" in cell for cell in cells):
                raise at_line(line, "a quotation mark is not closed")
            if any(row) and row != header.names and not _is_comment(row, needed):
                if len(row) < needed or any(row[width:]):
                    cause = f"{len(row)} cells, but the header on line {header.line} has {width}"
                    if len(row) > width and header.separator == ",":
                        cause += "; numbers with decimal commas need quotes"
                    raise at_line(line, cause)
                yield line, row
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise at_line(line, f"invalid CSV: {error}") from None


def _is_comment(row: list[str], needed: int) -> bool:
    # A complete row may start with an id such as "#1", or with a spreadsheet's "#N/A".
    return row[0].startswith("#") and (len(row) < needed or row[0].split()[0] == "#")
