"""Numbers and times as people and spreadsheets write them in a table."""

import math
import re
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise

from cflenv.traces.errors import at_line, quote
from cflenv.traces.options import DecimalMark
from cflenv.traces.values import parse_clock, parse_number, posix_seconds


def _number_pattern(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}' \u2019\u00a0\u202f]\d{{3}})+"
    return re.compile(rf"[-+\u2212]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")


_NUMBER: dict[DecimalMark, re.Pattern[str]] = {
    ".": _number_pattern(".", ","),
    ",": _number_pattern(",", "."),
}
_PLAIN = {
    mark: str.maketrans({**dict.fromkeys(".,' \u2019\u00a0\u202f", None), mark: ".", "\u2212": "-"})
    for mark in _NUMBER
}
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
# No simulation runs for three years, and no trace was recorded after the year 5000.
_MIN_POSIX_S, _MAX_POSIX_S = 1e8, 1e11
_HALF_DAY_S = 43_200
# Spreadsheets count days: these are 1970, and the span from 1982 to 2119.
_SERIAL_EPOCH, _SERIAL_RANGE = 25_569, (30_000, 80_000)
# Read as seconds, a shorter step would be over 200 samples a second.
_MIN_STEP_S = 0.005
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.]")
_DATE_LIKE = re.compile(r"\d[-/. ]\w+[-/., ]+\d")


def find_decimal_mark(cells: Iterable[tuple[int, str]], separator: str) -> DecimalMark:
    """The mark of the first number that has one reading only; ``1,234`` has two.

    Args:
        cells: Line numbers and the numeric cells on them.
        separator: The table's. Between commas, a point is a decimal point.
    """
    doubt = None
    for line, text in cells:
        if "," in text or "." in text:
            marks = [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]
            if len(marks) == 1:
                return marks[0]
            if marks and (separator != "," or "," in text):
                doubt = doubt or (line, text)
    if doubt:
        line, text = doubt
        raise at_line(
            line,
            f"{quote(text)} could have decimals or thousands; pass decimal='.' or decimal=','",
        )
    return "."


def parse_cell(text: str, mark: DecimalMark, what: str, line: int) -> float:
    """A number with the given decimal mark, its thousands grouped or not."""
    if not _NUMBER[mark].fullmatch(text):
        raise at_line(line, f"{what} is {quote(text)}, not a number with the decimal mark {mark!r}")
    return parse_number(text.translate(_PLAIN[mark]), what, line)


class TimeColumn:
    """Turns one column's cells into seconds, and insists that all are times of one kind.

    Attributes:
        calendar: Whether all results so far are POSIX times.
    """

    def __init__(self, mark: DecimalMark, unit: str | None, time_format: str | None) -> None:
        """Start a column. ``unit`` is that of plain numbers, and ``time_format`` is strptime's."""
        self.calendar = True
        self._mark = mark
        self._unit = unit
        self._format = time_format
        self._first: tuple[str, int] | None = None
        self._clock_lines: dict[float, int] = {}
        self._least = (math.inf, 0)  # value, line
        self._greatest = -math.inf
        self._num_numbers = 0

    def parse(self, text: str, line: int) -> float:
        """The cell in seconds."""
        kind, t_s = self._classify(text, line)
        self._first = self._first or (kind, line)
        if kind != self._first[0]:
            first_kind, first_line = self._first
            raise at_line(line, f"time {quote(text)} is {kind}; line {first_line} has {first_kind}")
        return t_s

    def check_column(self, num_nodes: int) -> None:
        """Refuse an ambiguity that shows only once every cell has been parsed."""
        self._check_midnight()
        least, line = self._least
        if self._unit is None and _SERIAL_RANGE[0] < least < self._greatest < _SERIAL_RANGE[1]:
            step_s = (self._greatest - least) * num_nodes / self._num_numbers
            if step_s < _MIN_STEP_S:
                raise at_line(
                    line,
                    f"time {least} could be seconds or a spreadsheet's date; pass time_unit='s' "
                    "or time_unit='serial_date'",
                )

    def _check_midnight(self) -> None:
        times_s = sorted(self._clock_lines)
        for early_s, late_s in pairwise(times_s):
            if late_s - early_s > _HALF_DAY_S and times_s[-1] < 2 * _HALF_DAY_S:
                raise at_line(
                    self._clock_lines[early_s],
                    f"this time could be before or after that on line {self._clock_lines[late_s]}; "
                    "add dates to the times",
                )

    def _classify(self, text: str, line: int) -> tuple[str, float]:
        if self._format is None:
            if _NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text):
                return "a number", self._number(text, line)
            if (t_s := parse_clock(text)) is not None:
                self.calendar = False
                self._clock_lines.setdefault(t_s, line)
                return "a time of day", t_s
        moment = self._date(text, line)
        return f"a date {'with' if moment.tzinfo else 'without'} a zone", posix_seconds(moment)

    def _number(self, text: str, line: int) -> float:
        value = parse_cell(text, self._mark, "time", line)
        self._least, self._greatest = min(self._least, (value, line)), max(self._greatest, value)
        self._num_numbers += 1
        if self._unit == "serial_date":
            # Spreadsheets keep dates to the millisecond; further digits are noise.
            t_s = round((value - _SERIAL_EPOCH) * 2 * _HALF_DAY_S, 3)
        else:
            t_s = value / _PER_SECOND[self._unit or "s"]
        if abs(t_s) >= _MAX_POSIX_S:
            raise at_line(
                line,
                f"time {quote(text)} is too large for the unit {self._unit or 's'!r}; pass "
                "time_unit='ms', 'us' or 'ns', or a time_format",
            )
        self.calendar &= t_s >= _MIN_POSIX_S
        return t_s

    def _date(self, text: str, line: int) -> datetime:
        try:
            if self._format is not None:
                return datetime.strptime(text, self._format)
            iso = _YEAR_FIRST.sub(r"\1-\2-", text.upper()).replace(" UTC", "Z")
            return datetime.fromisoformat(iso)
        except (ValueError, re.error):
            cause = "is not seconds, h:mm:ss or ISO 8601"
            if self._format is not None:
                cause = f"does not match time_format={self._format!r}"
            elif _DATE_LIKE.search(text[:50]):
                cause += "; say which part is the day, as in time_format='%d/%m/%Y %H:%M:%S'"
            raise at_line(line, f"time {quote(text)} {cause}") from None
