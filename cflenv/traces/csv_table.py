"""Tables with a row per node and time."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from cflenv.traces import csv_checks, sumo
from cflenv.traces.csv_cells import TimeColumn, find_decimal_mark, is_blank, parse_cell
from cflenv.traces.csv_columns import THING, NodeColumns, choose_columns
from cflenv.traces.csv_dates import Dates
from cflenv.traces.csv_header import find_header
from cflenv.traces.csv_units import simplify
from cflenv.traces.errors import TraceError, at_line, on_lines, quote
from cflenv.traces.options import Options
from cflenv.traces.samples import Collector, Samples
from cflenv.traces.source import read_lines
from cflenv.traces.time_base import are_posix_times, without_stray_times

_SUMMARIES = {"total", "totals", "grand total", "sum", "average"}
_TIME_OF_DAY = re.compile(r"\d+:\d")
_NUM_ROWS_FOR_ADVICE = 5000


def read_csv(path: Path, options: Options) -> Samples:
    """Read rows in any order. One with a blank position says that its node is absent."""
    return _CsvReader(path, options).read()


class _CsvReader:
    def __init__(self, path: Path, options: Options) -> None:
        self._path, self._options = path, options
        self._header = find_header(read_lines(path), options)
        self._columns = columns = choose_columns(self._header.line, self._header.names, options)
        self._numeric = [columns.time, *(i for node in columns.nodes for i in (node.x, node.y))]
        used = (columns.date, *self._numeric, *(node.id for node in columns.nodes))
        self._used = {column for column in used if column is not None}

        cells = ((line, [row[i] for i in self._numeric]) for line, row in self._rows())
        self._mark = options.decimal or find_decimal_mark(cells, self._header.separator)
        dates = Dates(lambda: (self._time_text(row) for _, row in self._rows()))
        self._times = TimeColumn(self._mark, columns.time_unit, dates, options)
        self._collector = Collector()
        self._nodes: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._empty_steps_s: set[float] = set()
        self._untimed_lines: list[int] = []

    def read(self) -> Samples:
        columns, options = self._columns, self._options
        for line, row in self._rows():
            if sum(self._add(node, row, line) for node in columns.nodes) == 0:
                self._note_empty_step(row, line)
        self._times.check_midnight()
        if self._untimed_lines and not self._collector.names:
            raise at_line(self._untimed_lines[0], "the time is blank, as in every other row")
        sumo.prefix_namesakes(self._collector.names, self._nodes)
        samples = self._collector.finish(options.coordinates or columns.coordinates)
        samples = without_stray_times(csv_checks.without_repeats(samples, options.repeats))

        samples.left_out += tuple(self._report_left_out())
        samples.calendar = self._times.has_dates
        if self._times.has_numbers and not options.frame_rate:
            samples.calendar = are_posix_times(samples)
            if columns.time_unit is None:
                csv_checks.refuse_day_numbers(samples)
        if columns.sumo_kind is not None:
            self._mark_missed_steps(samples)
        elif "id" not in (options.columns or {}) and csv_checks.ids_count_rows(samples):
            raise self._row_number_error()
        return samples

    def _add(self, columns: NodeColumns, row: list[str], line: int) -> bool:
        """Take one node's cells of a row, and tell whether they held one."""
        # Pasted text brings no-break spaces, which would split one node into two that look alike.
        name = "0" if columns.id is None else " ".join(row[columns.id].split())
        absent = is_blank(row[columns.x]) and is_blank(row[columns.y])
        is_first = not (self._collector.names or absent)
        if is_first and not any(c.isdigit() for i in self._numeric for c in row[i]):
            raise at_line(line, "has no numbers; units belong in the header, as in 'time (ms)'")
        if name.lower() in _SUMMARIES:
            raise at_line(line, f"{name!r} is a summary row, not a node; remove it")
        if not name and not absent:
            raise at_line(line, "the id is blank")
        if not name or (kind := columns.kind or self._kind(row)) not in sumo.NODE_KINDS:
            return False
        if is_blank(row[self._columns.time]):
            self._untimed_lines.append(line)
            return False
        x = y = math.nan
        if not absent:
            names, (x_scale, y_scale) = self._header.names, self._columns.scale
            x = x_scale * parse_cell(row[columns.x], self._mark, names[columns.x], line)
            y = y_scale * parse_cell(row[columns.y], self._mark, names[columns.y], line)
        nodes = self._nodes[kind]
        if name not in nodes:
            nodes[name] = self._collector.new_node(name)
        self._collector.add(nodes[name], self._times.parse(self._time_text(row), line), x, y, line)
        return True

    def _kind(self, row: list[str]) -> str:
        if self._columns.sumo_kind is None:
            return "vehicle"
        return sumo.kind_of_row(
            *("" if i is None or i >= len(row) else row[i] for i in self._columns.sumo_kind)
        )

    def _time_text(self, row: list[str]) -> str:
        date, time = self._columns.date, row[self._columns.time]
        return f"{row[date]} {time}" if date is not None and _TIME_OF_DAY.match(time) else time

    def _note_empty_step(self, row: list[str], line: int) -> None:
        if self._columns.sumo_kind is not None and not is_blank(row[self._columns.time]):
            self._empty_steps_s.add(self._times.parse(self._time_text(row), line))

    def _mark_missed_steps(self, samples: Samples) -> None:
        """As in SUMO's XML, a node is absent while timesteps leave it out."""
        steps_s = np.union1d(samples.t_s, list(self._empty_steps_s))
        samples.after_gap[1:] = np.diff(np.searchsorted(steps_s, samples.t_s)) > 1

    def _report_left_out(self) -> Iterator[str]:
        if lines := self._untimed_lines:
            yield on_lines(lines[0], len(lines), "the time is blank")
        for name in self._columns.unread:
            yield f"columns= leaves out the nodes in {quote(name)}; without it, all are read"

    def _row_number_error(self) -> TraceError:
        names, node = self._header.names, self._columns.nodes[0].id
        rows = [row for _, row in islice(self._rows(), _NUM_ROWS_FOR_ADVICE)]
        others = (i for i, name in enumerate(names) if name and i not in self._used)
        fit = csv_checks.columns_fit_for_ids(rows, self._columns.time, others)
        fit.sort(key=lambda i: not re.search(f"{THING}|(?:id|no|name)$", simplify(names[i])))
        better = quote(names[fit[0]]) if fit else "name"
        return at_line(
            self._header.line,
            f"{quote(names[node or 0])} is new in nearly every row, so no node would move; pass "
            f"columns={{'id': {better}}}, or columns={{'id': None}} for a single node",
        )

    def _rows(self) -> Iterator[tuple[int, list[str]]]:
        """Data rows with their line numbers, without blank rows, comments and repeated headers."""
        header, needed = self._header, 1 + max(self._used)
        width = len(header.names)
        lines = islice(read_lines(self._path), header.data_line - 1, None)
        reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
        line = header.data_line
        try:
            for cells in reader:
                row = [cell.strip() for cell in cells]
                # A stray quote would otherwise swallow the rows below it without a word.
                if any("\n" in cell and cell.count(header.separator) >= needed for cell in cells):
                    raise at_line(line, "a quotation mark is not closed")
                if any(row) and row != header.names and not _is_comment(row, needed):
                    if len(row) < needed or any(row[width:]):
                        cause = f"{len(row)} cells, but the table has {width} columns"
                        if len(row) > width and header.separator == ",":
                            cause += "; numbers with decimal commas need quotes"
                        raise at_line(line, cause)
                    yield line, row
                line = header.data_line + reader.line_num
        except csv.Error as error:
            raise at_line(line, f"invalid CSV: {error}") from None


def _is_comment(row: list[str], needed: int) -> bool:
    # A complete row may start with an id such as "#1", or with a spreadsheet's "#N/A".
    return row[0].startswith("#") and (len(row) < needed or row[0].split()[0] == "#")
