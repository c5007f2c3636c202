"""GPX 1.0 and 1.1 tracks."""

import re
from collections import Counter
from datetime import datetime
from pathlib import Path

import numpy as np

from cflenv.traces.degrees import cannot_be_degrees
from cflenv.traces.errors import TraceError, at_line, on_lines, quote
from cflenv.traces.options import Options
from cflenv.traces.samples import Collector, Samples
from cflenv.traces.time_base import are_posix_times, without_stray_times
from cflenv.traces.values import parse_number, posix_seconds
from cflenv.traces.xml_stream import XmlReader

_IN_TRACK = ["gpx", "trk"]
_IN_SEGMENT = [*_IN_TRACK, "trkseg"]
_IN_POINT = [*_IN_SEGMENT, "trkpt"]
_SECONDS = re.compile(r"-?\d+(?:\.\d*)?")


def read_gpx(path: Path, options: Options) -> Samples:
    """Read each track as a node that is absent between its segments."""
    reader = _GpxReader()
    reader.parse(path)
    if not reader.collector.names:
        raise TraceError("has no <trk>; waypoints and routes are not movement")
    if reader.untimed and not reader.first_lines:
        raise at_line(
            min(reader.untimed_lines.values()), "<trkpt> has no <time>, nor has any other"
        )
    reader.separate_namesakes()
    samples = without_stray_times(reader.collector.finish("degrees"))
    samples.left_out += reader.report_untimed()
    in_seconds = "seconds" in reader.first_lines
    _check_order(samples, strictly=in_seconds)
    samples.calendar = not in_seconds or are_posix_times(samples)
    # SUMO's traceExporter writes seconds, and puts x and y in lon and lat even if they are meters.
    if in_seconds and cannot_be_degrees(samples):
        samples.coordinates = "meters"
    return samples


def _check_order(samples: Samples, strictly: bool) -> None:
    """Refuse a track whose order in time is not its order in the file."""
    in_track = np.diff(samples.nodes) == 0
    if (back := in_track & (np.diff(samples.places) < 0)).any():
        early = back.argmax()
        raise at_line(
            samples.lines[early],
            f"the track's time goes back by {samples.t_s[early + 1] - samples.t_s[early]:g} s "
            f"from line {samples.lines[early + 1]}",
        )
    moved = (np.diff(samples.xy, axis=0) != 0).any(axis=1)
    if strictly and (twice := in_track & moved & (np.diff(samples.t_s) == 0)).any():
        raise at_line(
            samples.lines[twice.argmax() + 1],
            "the track has two positions for one time, as when traceExporter merges a person and "
            "a vehicle with one id; read the FCD file instead",
        )


class _GpxReader(XmlReader):
    root = "gpx"

    def __init__(self) -> None:
        super().__init__()
        self.collector = Collector()
        self.first_lines: dict[str, int] = {}  # of a time in "seconds", and of one as "a date"
        self.untimed: Counter[int] = Counter()  # points, by node
        self.untimed_lines: dict[int, int] = {}
        self._text: list[str] = []
        self._node = 0
        self._gap = True
        self._point = (0.0, 0.0, 0)  # longitude, latitude, line
        self._time: str | None = None

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "trk" and len(self.parents) == 1:
            self._node = self.collector.new_node(f"track{len(self.collector.names) + 1}")
        elif tag == "trkseg" and self.parents == _IN_TRACK:
            self._gap = True
        elif tag == "trkpt":
            if self.parents != _IN_SEGMENT:
                raise at_line(self.line, "<trkpt> is not directly inside a track's <trkseg>")
            lon, lat = self.number(tag, attributes, "lon"), self.number(tag, attributes, "lat")
            self._point, self._time = (lon, lat, self.line), None
        elif (tag, self.parents) in (("name", _IN_TRACK), ("time", _IN_POINT)):
            self.parser.CharacterDataHandler = self._text.append

    def end(self, tag: str) -> None:
        if tag == "trkpt":
            self._add_point()
        elif tag == "time" and self.parents == _IN_POINT:
            self._time = self._take_text()
        elif tag == "name" and self.parents == _IN_TRACK and (name := self._take_text()):
            self.collector.names[self._node] = name

    def separate_namesakes(self) -> None:
        """Add its place in the file to a track whose name an earlier one has."""
        taken = set()
        for node, name in enumerate(self.collector.names):
            while name in taken:
                name = f"{name} ({node + 1})"
            taken.add(name)
            self.collector.names[node] = name

    def report_untimed(self) -> tuple[str, ...]:
        names = self.collector.names
        return tuple(
            on_lines(line, self.untimed[node], f"a point of {quote(names[node])} has no <time>")
            for node, line in self.untimed_lines.items()
        )

    def _take_text(self) -> str:
        self.parser.CharacterDataHandler = None
        text = "".join(self._text).strip()
        self._text.clear()
        return text

    def _add_point(self) -> None:
        lon, lat, line = self._point
        if not self._time:
            self.untimed[self._node] += 1
            self.untimed_lines.setdefault(self._node, line)
            return
        t_s = self._parse_time(self._time, line)
        self.collector.add(self._node, t_s, lon, lat, line, gap=self._gap)
        self._gap = False

    def _parse_time(self, text: str, line: int) -> float:
        if _SECONDS.fullmatch(text):
            kind, t_s = "seconds", parse_number(text, "time", line)
        else:
            try:
                kind, t_s = "a date", posix_seconds(datetime.fromisoformat(text))
            except ValueError:
                raise at_line(line, f"time is {quote(text)}, not ISO 8601 or seconds") from None
        self.first_lines.setdefault(kind, line)
        if len(self.first_lines) > 1:
            other, other_line = next(iter(self.first_lines.items()))
            raise at_line(line, f"time {quote(text)} is {kind}; line {other_line} has {other}")
        return t_s
