"""The one way in: tell a file's format and hand it to that reader."""

import os
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

from cflenv.traces.assembly import assemble
from cflenv.traces.bonnmotion import read_bonnmotion
from cflenv.traces.csv_table import read_csv
from cflenv.traces.detection import tell_format
from cflenv.traces.errors import TraceError
from cflenv.traces.fcd import read_fcd
from cflenv.traces.gpx import read_gpx
from cflenv.traces.ns2 import read_ns2
from cflenv.traces.options import Coordinates, DecimalMark, Format, Options, Repeats, Role, TimeUnit
from cflenv.traces.samples import Samples
from cflenv.traces.source import check_size
from cflenv.traces.trace import Trace

_READERS: dict[Format, Callable[[Path, Options], Samples]] = {
    "fcd": read_fcd,
    "ns2": read_ns2,
    "bonnmotion": read_bonnmotion,
    "gpx": read_gpx,
    "csv": read_csv,
}


def read_trace(
    path: str | os.PathLike[str],
    *,
    format: Format | None = None,
    max_gap_s: float | None = None,
    coordinates: Coordinates | None = None,
    trim_idle: bool | None = None,
    columns: Mapping[Role, str | int | None] | None = None,
    decimal: DecimalMark | None = None,
    time_unit: TimeUnit | None = None,
    time_format: str | None = None,
    frame_rate: float | None = None,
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
        max_gap_s: FCD, GPX, CSV: a node is absent between samples further apart than this. By
            default it is so in a silence of over an hour and 100 of its usual steps, if it moved.
        coordinates: FCD, GPX, CSV: what x and y are. In degrees, x is the longitude.
        trim_idle: ns-2: a node is absent before its first timed command and after its last leg,
            and does not wait in place. By default this holds for SUMO's export alone.
        columns: CSV: header names or numbers from 0, by role, such as ``{"id": "cab"}``. None for
            the id makes all rows one node. A file without a header needs numbers.
        decimal: CSV: the decimal mark.
        time_unit: CSV: the unit of numeric times.
        time_format: CSV: a ``strptime`` format, for dates that are not ISO 8601.
        frame_rate: CSV: frames a second, where times count frames.
        repeats: CSV: which row holds when a node has two positions for one time.
        max_bytes: The largest file to accept, counted after unpacking.

    Warns:
        UserWarning: Samples without a usable time were left out.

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
            frame_rate=frame_rate,
            repeats=repeats,
            max_bytes=max_bytes,
        )
        check_size(file, options.max_bytes)
        format = format or tell_format(file)
        options = options.for_format(format)
        samples = _READERS[format](file, options)
        trace = assemble(samples, options)
    except TraceError as error:
        raise TraceError(f"{file}: {error}") from None
    for report in samples.left_out:
        warnings.warn(f"{file}: {report}", stacklevel=2)
    return trace
