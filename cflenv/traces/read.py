"""The one way in: tell a file's format and hand it to that reader."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from cflenv.traces.bonnmotion import read_bonnmotion
from cflenv.traces.csv_table import read_csv
from cflenv.traces.errors import TraceError
from cflenv.traces.fcd import read_fcd
from cflenv.traces.gpx import read_gpx
from cflenv.traces.ns2 import read_ns2
from cflenv.traces.options import Coordinates, DecimalMark, Format, Options, Repeats, Role, TimeUnit
from cflenv.traces.samples import Samples
from cflenv.traces.source import CHUNK_BYTES, check_size, open_bytes
from cflenv.traces.trace import Trace

_READERS: dict[Format, Callable[[Path, Options], Samples]] = {
    "fcd": read_fcd,
    "ns2": read_ns2,
    "bonnmotion": read_bonnmotion,
    "gpx": read_gpx,
    "csv": read_csv,
}
_MARKERS: dict[bytes, Format] = {b"<fcd-export": "fcd", b"<gpx": "gpx", b"$node_(": "ns2"}
_SUFFIXES: dict[str, Format] = {
    ".xml": "fcd",
    ".ns_movements": "ns2",
    ".tcl": "ns2",
    ".movements": "bonnmotion",
    ".gpx": "gpx",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
}


def read_trace(
    path: str | os.PathLike[str],
    *,
    format: Format | None = None,
    max_gap_s: float | None = None,
    coordinates: Coordinates | None = None,
    trim_idle: bool = False,
    columns: Mapping[Role, str | None] | None = None,
    decimal: DecimalMark | None = None,
    time_unit: TimeUnit | None = None,
    time_format: str | None = None,
    repeats: Repeats | None = None,
    max_bytes: int = 500_000_000,
) -> Trace:
    """Read a SUMO FCD, ns-2, BonnMotion, GPX or CSV file, gzipped or not.

    Degrees become meters east and north of the trace's center. Simulated time stays as written;
    calendar time counts from the first position. Most files need no option, and an ambiguous one
    gets an error that names the option to pass.

    Args:
        path: The file.
        format: By default it is told from the file's start, or else from its suffix.
        max_gap_s: FCD, GPX, CSV: a node is absent between samples further apart than this.
        coordinates: FCD, CSV: what x and y are. In degrees, x is the longitude.
        trim_idle: ns-2: a node is absent before its first timed command and after its last leg,
            as suits SUMO's export. By default it waits in place, as in ns-2.
        columns: CSV: header names by role, such as ``{"id": "cab"}``. None for the id makes all
            rows one node.
        decimal: CSV: the decimal mark.
        time_unit: CSV: the unit of numeric times.
        time_format: CSV: a ``strptime`` format, for dates that are not ISO 8601.
        repeats: CSV: which row holds when a node has two positions for one time.
        max_bytes: The largest file to accept, counted after unpacking.

    Raises:
        FileNotFoundError: Nothing is at ``path``.
        TraceError: A ValueError whose message names the file, the line and the cause.
    """
    file = Path(path).expanduser()
    if not file.exists():
        raise FileNotFoundError(f"{file}: no such trace file")
    try:
        if not file.is_file():
            raise TraceError("is not a regular file")
        options = Options.checked(
            format=format,
            max_gap_s=max_gap_s,
            coordinates=coordinates,
            trim_idle=trim_idle,
            columns=columns,
            decimal=decimal,
            time_unit=time_unit,
            time_format=time_format,
            repeats=repeats,
            max_bytes=max_bytes,
        )
        check_size(file, options.max_bytes)
        format = format or _tell_format(file)
        options = options.for_format(format)
        return _READERS[format](file, options).build(options)
    except TraceError as error:
        raise TraceError(f"{file}: {error}") from None


def _tell_format(path: Path) -> Format:
    with open_bytes(path) as file:
        start = file.read(CHUNK_BYTES)
    if not start.strip():
        raise TraceError("is empty")
    if marker := re.search(b"|".join(map(re.escape, _MARKERS)), start):
        return _MARKERS[marker[0]]
    by_suffix = _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if by_suffix is None:
        raise TraceError(f"cannot tell the format; pass format= one of {tuple(_READERS)}")
    return by_suffix
