"""BonnMotion's own ``.movements`` format: a line of waypoints per node."""

import math
from pathlib import Path

from cflenv.traces.errors import at_line
from cflenv.traces.options import Options
from cflenv.traces.samples import Collector, Samples
from cflenv.traces.source import read_lines
from cflenv.traces.values import parse_number


def read_bonnmotion(path: Path, options: Options) -> Samples:
    """Read ``t x y`` waypoints, or ``t x y z`` below a ``#3D`` line. Nodes are numbered from 0."""
    collector = Collector()
    fields = "txy"
    for line, text in enumerate(read_lines(path), start=1):
        # The .params file is no guide: it says dim=3 for flat movement too.
        if text.strip().upper() == "#3D":
            if collector.names and fields == "txy":
                raise at_line(line, "#3D belongs above the first node")
            fields = "txyz"
        if words := text.partition("#")[0].split():
            _add_node(collector, words, fields, line)
    return collector.finish("meters")


def _add_node(collector: Collector, words: list[str], fields: str, line: int) -> None:
    width = len(fields)
    values = [parse_number(word, fields[i % width], line) for i, word in enumerate(words)]
    hint = "; a file with heights starts with the line #3D" if fields == "txy" else ""
    if len(values) % width:
        raise at_line(line, f"{len(values)} numbers are not groups of {' '.join(fields)}{hint}")
    node = collector.new_node(str(len(collector.names)))
    last_s = -math.inf
    for t_s, x, y in zip(values[::width], values[1::width], values[2::width], strict=True):
        if t_s < last_s:
            raise at_line(line, f"time goes back from {last_s:g} s to {t_s:g} s{hint}")
        collector.add(node, t_s, x, y, line)
        last_s = t_s
