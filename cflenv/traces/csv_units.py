"""The units that column names state, as in ``x (ft)``, ``time_ms`` and ``latitudeE7``."""

import math
import re


def _spellings(sizes: dict[str, float]) -> dict[str, float]:
    return {word: size for words, size in sizes.items() for word in words.split()}


def _metric(prefix: str) -> str:
    return " ".join(prefix + word for word in ("meter", "meters", "metre", "metres"))


METERS = _spellings(
    {
        f"m {_metric('')}": 1,
        f"km {_metric('kilo')}": 1e3,
        f"cm {_metric('centi')}": 1e-2,
        f"mm {_metric('milli')}": 1e-3,
        "inch inches": 0.0254,
        "ft foot feet": 0.3048,
        "yd yard yards": 0.9144,
        "mi mile miles": 1609.344,
        "nmi": 1852,
    }
)
DEGREES = _spellings(
    {
        "deg degree degrees": 1,
        "rad radian radians": 180 / math.pi,
        "e6 microdegrees": 1e-6,
        "e7": 1e-7,
        "semicircles": 180 / 2**31,
    }
)
# Counts per second, since dividing by 1,000 is exact where multiplying by 0.001 is not.
PER_SECOND = _spellings(
    {
        "s sec secs second seconds": 1,
        "ms msec millis millisecond milliseconds": 1e3,
        "us usec micros microsecond microseconds": 1e6,
        "ns nsec nanos nanosecond nanoseconds": 1e9,
        "min mins minute minutes": 1 / 60,
        "h hr hrs hour hours": 1 / 3600,
        "days": 1 / 86_400,
    }
)
PIXELS = {"px", "pixel", "pixels"}
FRAMES = {"frame", "frames"}
UNITS = {*METERS, *DEGREES, *PER_SECOND, *PIXELS, *FRAMES}

_IN_BRACKETS_ONLY = {"in": "inches", "d": "days", "day": "days"}
_FOLLOW_A_UNIT = {"since", "of", "from", "id", "idx", "index", "no", "nr", "num", "number"}


def simplify(name: str) -> str:
    """A name in lower case with only its letters and digits: "Time (s)" is "times"."""
    return re.sub(r"[\W_]", "", name.casefold().replace("μ", "u").replace("°", "deg"))


def unit_in(name: str) -> str | None:
    """The unit that ends a name, or that comes before a word such as "since".

    >>> [unit_in(name) for name in ("X [ft]", "elapsedMs", "ms_since_start", "time_of_day")]
    ['ft', 'ms', 'ms', None]
    """
    parts = re.split(r"[^\w°]|_|(?<=[a-z])(?=[A-Z])", name)
    words = [word for part in parts if (word := simplify(part))]
    if words and name.endswith((")", "]")):
        words[-1] = _IN_BRACKETS_ONLY.get(words[-1], words[-1])
    leading = [words[i - 1] for i in range(1, len(words)) if words[i] in _FOLLOW_A_UNIT]
    return next((word for word in words[-1:] + leading if word in UNITS), None)
