"""SUMO's floating car data, as ``--fcd-output`` writes it."""

import math
import re
from pathlib import Path

from cflenv.traces.errors import at_line, quote
from cflenv.traces.options import Coordinates, Options
from cflenv.traces.samples import Collector, Samples
from cflenv.traces.sumo import NODE_KINDS, prefix_namesakes
from cflenv.traces.values import parse_clock, parse_number
from cflenv.traces.xml_stream import XmlReader

_GEO_OPTION = re.compile(r"""<fcd-output\.geo\s+value\s*=\s*["'](\w*)["']""")
_TRUE = {"true", "1", "yes", "on", "x", "t"}
_CONFIGURATION = re.compile(r"<(?:sumoC|c)onfiguration\b")


def read_fcd(path: Path, options: Options) -> Samples:
    """Read vehicles and persons. One that a timestep leaves out is absent until it returns."""
    reader = _FcdReader()
    reader.parse(path)
    prefix_namesakes(reader.collector.names, reader.nodes)
    return reader.collector.finish(reader.coordinates)


class _FcdReader(XmlReader):
    root = "fcd-export"

    def __init__(self) -> None:
        super().__init__()
        self.parser.CommentHandler = self._comment
        self.collector = Collector()
        self.coordinates: Coordinates | None = None
        self.nodes: dict[str, dict[str, int]] = {kind: {} for kind in NODE_KINDS}
        self._last_step: list[int] = []
        self._step = self._step_line = 0
        self._t_s = -math.inf

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in self.nodes:
            self._position(tag, attributes)
        elif tag == "timestep":
            self._timestep(self.attribute(tag, attributes, "time").strip())
        elif "sumoConfiguration" in self.parents:
            # With --write-metadata, the run's options are elements.
            self._option(attributes.get("value", "") if tag == "fcd-output.geo" else "")

    def _comment(self, text: str) -> None:
        # The run's options, echoed above the root element, are the only sign of degrees.
        if not self.parents and ((geo := _GEO_OPTION.search(text)) or _CONFIGURATION.search(text)):
            self._option(geo[1] if geo else "")

    def _option(self, geo: str) -> None:
        """Once the run's options are listed, positions are meters unless one says otherwise."""
        self.coordinates = "degrees" if geo.lower() in _TRUE else self.coordinates or "meters"

    def _timestep(self, text: str) -> None:
        t_s = parse_clock(text)
        if t_s is None:
            t_s = parse_number(text, "time", self.line)
        if t_s < self._t_s:
            cause = f"time goes back to {t_s:g} s from {self._t_s:g} s on line {self._step_line}"
            raise at_line(self.line, cause)
        self._step += t_s > self._t_s
        self._t_s, self._step_line = t_s, self.line

    def _position(self, tag: str, attributes: dict[str, str]) -> None:
        if "timestep" not in self.parents:
            raise at_line(self.line, f"<{tag}> is outside any <timestep>")
        name = self.attribute(tag, attributes, "id")
        node = self.nodes[tag].get(name)
        if node is None:
            node = self.nodes[tag][name] = self.collector.new_node(name)
            self._last_step.append(-1)
        last_step = self._last_step[node]
        if last_step == self._step:
            raise at_line(self.line, f"{tag} {quote(name)} appears twice at {self._t_s:g} s")
        self._last_step[node] = self._step
        x, y = self.number(tag, attributes, "x"), self.number(tag, attributes, "y")
        self.collector.add(node, self._t_s, x, y, self.line, gap=last_step != self._step - 1)
