"""SUMO's floating car data, as ``--fcd-output`` writes it."""

import math
import re
from pathlib import Path

from cflenv.traces.errors import at_line, quote
from cflenv.traces.options import Options
from cflenv.traces.samples import Samples
from cflenv.traces.values import parse_clock, parse_number
from cflenv.traces.xml_stream import XmlReader

_GEO_OPTION = re.compile(r"""<fcd-output\.geo\s+value\s*=\s*["'](?:true|1|yes|on|x|t)["']""", re.I)
_CONFIGURATION = re.compile(r"<(?:sumoC|c)onfiguration\b")


def read_fcd(path: Path, options: Options) -> Samples:
    """Read vehicles and persons. One that a timestep leaves out is absent until it returns."""
    reader = _FcdReader()
    reader.parse(path)
    reader.separate_namesakes()
    return reader.samples


class _FcdReader(XmlReader):
    root = "fcd-export"

    def __init__(self) -> None:
        super().__init__()
        self.parser.CommentHandler = self._comment
        self.samples = Samples()
        self._nodes: dict[str, dict[str, int]] = {"vehicle": {}, "person": {}}
        self._last_step: list[int] = []
        self._step = 0
        self._t_s = -math.inf

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag in self._nodes:
            self._position(tag, attributes)
        elif tag == "timestep":
            self._timestep(self.attribute(tag, attributes, "time").strip())

    def separate_namesakes(self) -> None:
        """Prefix a person who has a vehicle's id, as SUMO allows."""
        taken = set(self.samples.names)
        for name, node in self._nodes["person"].items():
            if name in self._nodes["vehicle"]:
                while name in taken:
                    name = f"person:{name}"
                taken.add(name)
                self.samples.names[node] = name

    def _comment(self, text: str) -> None:
        # The run's options, echoed above the root element, are the only sign of degrees.
        if self.parents:
            return
        if _GEO_OPTION.search(text):
            self.samples.coordinates = "degrees"
        elif _CONFIGURATION.search(text):
            self.samples.coordinates = self.samples.coordinates or "meters"

    def _timestep(self, text: str) -> None:
        t_s = parse_clock(text)
        if t_s is None:
            t_s = parse_number(text, "time", self.line)
        if t_s < self._t_s:
            raise at_line(self.line, f"time goes back from {self._t_s:g} s to {t_s:g} s")
        self._step += t_s > self._t_s
        self._t_s = t_s

    def _position(self, tag: str, attributes: dict[str, str]) -> None:
        if "timestep" not in self.parents:
            raise at_line(self.line, f"<{tag}> is outside any <timestep>")
        name = self.attribute(tag, attributes, "id")
        node = self._nodes[tag].get(name)
        if node is None:
            node = self._nodes[tag][name] = self.samples.new_node(name)
            self._last_step.append(-1)
        last_step = self._last_step[node]
        if last_step == self._step:
            raise at_line(self.line, f"{tag} {quote(name)} appears twice at {self._t_s:g} s")
        self._last_step[node] = self._step
        x, y = self.number(tag, attributes, "x"), self.number(tag, attributes, "y")
        self.samples.add(node, self._t_s, x, y, self.line, gap=last_step != self._step - 1)
