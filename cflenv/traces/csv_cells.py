"""Numbers and times as people and spreadsheets write them in a table."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise

from cflenv.traces.csv_dates import Dates
from cflenv.traces.csv_units import PER_SECOND
from cflenv.traces.errors import at_line, quote
from cflenv.traces.options import DecimalMark, Options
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
_BLANK = {"", "nan", "na", "n/a", "#n/a", "null"}
# No trace was recorded after the year 5000.
_MAX_POSIX_S = 1e11
_HALF_DAY_S = 43_200
# Spreadsheets count days, and this is 1970.
_SERIAL_EPOCH = 25_569
_DECISIVE_LEAD = 20
_A_NUMBER, _A_TIME_OF_DAY = "a number", "a time of day"
_DATE_LIKE = re.compile(r"\d[-/. ]\w+[-/., ]+\d")


def is_blank(text: str) -> bool:
    return text.lower() in _BLANK


def is_number(text: str) -> bool:
    """Whether the text is a number under either decimal mark."""
    return bool(_NUMBER["."].fullmatch(text) or _NUMBER[","].fullmatch(text))


def find_decimal_mark(rows: Iterable[tuple[int, list[str]]], separator: str) -> DecimalMark:
    """The mark of most rows with a number that has one reading only; ``1,234`` has two.

    Args:
        rows: Line numbers and the numeric cells on them.
        separator: The table's. Between commas, a point is a decimal point.
    """
    votes: Counter[DecimalMark] = Counter()
    doubts: dict[DecimalMark, tuple[int, str]] = {}
    for line, cells in rows:
        readings = [(text, _readings(text)) for text in cells if "," in text or "." in text]
        shown = [marks[0] for _, marks in readings if len(marks) == 1]
        votes.update(shown[:1])
        for text, marks in readings:
            if len(marks) == 2 and not shown:
                doubts.setdefault("," if "," in text else ".", (line, text))
        if abs(votes["."] - votes[","]) >= _DECISIVE_LEAD:
            break
    for mark, num_rows in votes.most_common(1):
        # One row may be a stray, which must not make the other rows a thousand times larger.
        if num_rows > 1 or set(doubts) <= {mark}:
            return mark
    if separator == ",":
        doubts.pop(".", None)
    if doubts:
        line, text = min(doubts.values())
        raise at_line(
            line,
            f"{quote(text)} could have decimals or thousands; pass decimal='.' or decimal=','",
        )
    return "."


def _readings(text: str) -> list[DecimalMark]:
    return [mark for mark, pattern in _NUMBER.items() if pattern.fullmatch(text)]


def parse_cell(text: str, mark: DecimalMark, what: str, line: int) -> float:
    """A number with the given decimal mark, its thousands grouped or not."""
    if not _NUMBER[mark].fullmatch(text):
        raise at_line(line, f"{what} is {quote(text)}, not a number with the decimal mark {mark!r}")
    return parse_number(text.translate(_PLAIN[mark]), what, line)


class TimeColumn:
    """Turns one column's cells into seconds, and insists that all are times of one kind."""

    def __init__(self, mark: DecimalMark, unit: str | None, dates: Dates, options: Options) -> None:
        """Start a column. ``unit`` is that of plain numbers."""
        self._mark = mark
        self._unit = unit or "s"
        self._dates = dates
        self._frame_rate = options.frame_rate
        self._format = options.time_format
        self._first: tuple[str, int] | None = None
        self._clock_lines: dict[float, int] = {}

    @property
    def has_numbers(self) -> bool:
        return self._first is not None and self._first[0] == _A_NUMBER

    @property
    def has_dates(self) -> bool:
        return self._first is not None and self._first[0] not in (_A_NUMBER, _A_TIME_OF_DAY)

    def parse(self, text: str, line: int) -> float:
        """The cell in seconds."""
        kind, t_s = self._classify(text, line)
        self._first = self._first or (kind, line)
        if kind != self._first[0]:
            first_kind, first_line = self._first
            raise at_line(line, f"time {quote(text)} is {kind}; line {first_line} has {first_kind}")
        return t_s

    def check_midnight(self) -> None:
        """Refuse times of day that may lie on both sides of midnight."""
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
            if self._frame_rate or is_number(text):
                return _A_NUMBER, self._number(text, line)
            if (t_s := parse_clock(text)) is not None:
                self._clock_lines.setdefault(t_s, line)
                return _A_TIME_OF_DAY, t_s
        moment = self._date(text, line)
        return f"a date {'with' if moment.tzinfo else 'without'} a zone", posix_seconds(moment)

    def _number(self, text: str, line: int) -> float:
        value = parse_cell(text, self._mark, "time", line)
        if self._unit == "serial_date":
            # Spreadsheets keep dates to the millisecond; further digits are noise.
            t_s = round((value - _SERIAL_EPOCH) * 2 * _HALF_DAY_S, 3)
        else:
            t_s = value / (self._frame_rate or PER_SECOND[self._unit])
        if abs(t_s) >= _MAX_POSIX_S:
            raise at_line(
                line,
                f"time {quote(text)} is too large for the unit {self._unit!r}; pass "
                "time_unit='ms', 'us' or 'ns', or a time_format",
            )
        return t_s

    def _date(self, text: str, line: int) -> datetime:
        try:
            if self._format is not None:
                return datetime.strptime(text, self._format)
            return datetime.fromisoformat(self._dates.as_iso(text))
        except ValueError, re.error:
            cause = "is not seconds, h:mm:ss or ISO 8601"
            if self._format is not None:
                cause = f"does not match time_format={self._format!r}"
            elif _DATE_LIKE.search(text[:50]):
                cause += "; say which part is the day, as in time_format='%d/%m/%Y %H:%M:%S'"
            raise at_line(line, f"time {quote(text)} {cause}") from None
