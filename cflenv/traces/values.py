"""Numbers and times as the formats spell them."""

import re
from datetime import UTC, datetime

from cflenv.traces.errors import at_line, quote

# Past this a value is no position or time, and arithmetic on it could overflow.
_MAX_MAGNITUDE = 1e20
_CLOCK = re.compile(r"(?:(\d{1,6}):)?(\d{1,6}):([0-5]?\d):([0-5]?\d(?:[.,]\d*)?)")


def parse_number(text: str, what: str, line: int) -> float:
    """A finite number with a decimal point. ``what`` names it in the error."""
    try:
        value = float(text)
    except ValueError:
        raise at_line(line, f"{what} is {quote(text)}, not a number") from None
    if not abs(value) < _MAX_MAGNITUDE:
        raise at_line(line, f"{what} is {quote(text)}, which is out of range")
    return value


def parse_clock(text: str) -> float | None:
    """Seconds in ``[days:]hours:minutes:seconds``, or None for any other text.

    >>> parse_clock("1:00:01:30.5")
    86490.5
    """
    if not (match := _CLOCK.fullmatch(text)):
        return None
    days, hours, minutes, seconds = match.groups("0")
    return (
        (int(days) * 24 + int(hours)) * 3600 + int(minutes) * 60 + float(seconds.replace(",", "."))
    )


def posix_seconds(moment: datetime) -> float:
    """POSIX time. A moment without a zone is taken as UTC, never as this machine's local time."""
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
