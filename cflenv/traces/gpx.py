"""GPX 1.0 and 1.1 tracks."""

import math
from datetime import datetime
from pathlib import Path

from cflenv.traces.errors import TraceError, at_line, quote
from cflenv.traces.options import Options
from cflenv.traces.samples import Samples
from cflenv.traces.values import posix_seconds
from cflenv.traces.xml_stream import XmlReader

_IN_TRACK = ["gpx", "trk"]
_IN_SEGMENT = [*_IN_TRACK, "trkseg"]
_IN_POINT = [*_IN_SEGMENT, "trkpt"]


def read_gpx(path: Path, options: Options) -> Samples:
    """Read each track as a node that is absent between its segments."""
    reader = _GpxReader()
    reader.parse(path)
    if not reader.samples.names:
        raise TraceError("has no <trk>; waypoints and routes are not movement")
    reader.separate_namesakes()
    return reader.samples


class _GpxReader(XmlReader):
    root = "gpx"

    def __init__(self) -> None:
        super().__init__()
        self.samples = Samples("degrees", calendar=True)
        self._text: list[str] = []
        self._node = 0
        self._gap = True
        self._point = (0.0, 0.0, 0)  # longitude, latitude, line
        self._time: str | None = None
        self._last_s = -math.inf

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "trk" and len(self.parents) == 1:
            self._node = self.samples.new_node(f"track{len(self.samples.names) + 1}")
            self._last_s = -math.inf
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
            self.samples.names[self._node] = name

    def separate_namesakes(self) -> None:
        """Add its place in the file to a track whose name an earlier one has."""
        taken = set()
        for node, name in enumerate(self.samples.names):
            while name in taken:
                name = f"{name} ({node + 1})"
            taken.add(name)
            self.samples.names[node] = name

    def _take_text(self) -> str:
        self.parser.CharacterDataHandler = None
        text = "".join(self._text).strip()
        self._text.clear()
        return text

    def _add_point(self) -> None:
        lon, lat, line = self._point
        if self._time is None:
            raise at_line(line, "<trkpt> has no <time>")
        try:
            t_s = posix_seconds(datetime.fromisoformat(self._time))
        except ValueError:
            raise at_line(line, f"time is {quote(self._time)}, not ISO 8601") from None
        if t_s < self._last_s:
            raise at_line(line, f"the track's time goes back by {self._last_s - t_s:g} s")
        self.samples.add(self._node, t_s, lon, lat, line, gap=self._gap)
        self._last_s, self._gap = t_s, False
