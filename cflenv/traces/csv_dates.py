"""Dates that spreadsheets write with the year last, rewritten as ISO 8601."""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR_FIRST = re.compile(r"^(\d{4})[/.](\d\d)[/.]")
_PART = rf"(\d\d?|(?:{'|'.join(_MONTHS)})[a-z]*)"
_YEAR_LAST = re.compile(rf"{_PART}([-/. ]){_PART}[-/., ]+(\d{{4}})\b,?", re.IGNORECASE | re.ASCII)
_TIME = re.compile(r" +(\d\d?)(:[\d:.,]+)(?: ?([AP])M)?")
_MIN_ROWS_TO_SETTLE = 2


class Dates:
    """One column's dates. ``cells`` gives all of them, should their order be in doubt."""

    def __init__(self, cells: Callable[[], Iterable[str]]) -> None:
        self._cells = cells

    def as_iso(self, text: str) -> str:
        """The date in ISO 8601, or else as it is."""
        text = _YEAR_FIRST.sub(r"\1-\2-", text.upper()).replace(" UTC", "Z")
        if date := _YEAR_LAST.match(text):
            first, separator, second, year = date.groups()
            if not (first + second).isdigit():
                day_first: bool | None = first.isdigit()
            else:
                day_first = separator == "." or self._day_first
            day, month = (first, second) if day_first else (second, first)
            if day_first is not None:
                number = month if month.isdigit() else _MONTHS.index(month[:3].lower()) + 1
                text = f"{year}-{number:0>2}-{day:0>2}{text[date.end() :]}"
        return _TIME.sub(_on_24_hours, text, count=1)

    @cached_property
    def _day_first(self) -> bool | None:
        """What most dates with a part over 12 show. One alone may be a stray."""
        votes: Counter[bool] = Counter()
        for date in filter(None, map(_YEAR_LAST.match, self._cells())):
            if (date[1] + date[3]).isdigit() and max(int(date[1]), int(date[3])) > len(_MONTHS):
                votes[int(date[1]) > len(_MONTHS)] += 1
        day_first = votes[True] > votes[False]
        return day_first if votes[day_first] >= _MIN_ROWS_TO_SETTLE else None


def _on_24_hours(time: re.Match[str]) -> str:
    hour, rest, half = time.groups()
    if half:
        hour = str(int(hour) % 12 + 12 * (half == "P"))
    return f" {hour:0>2}{rest}"
