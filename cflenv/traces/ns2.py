"""ns-2 movement files. They are Tcl, but they are matched as text and never run."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from statistics import mode
from typing import NamedTuple

from cflenv.traces.errors import at_line, quote
from cflenv.traces.options import Options
from cflenv.traces.samples import Collector, Samples
from cflenv.traces.source import read_lines
from cflenv.traces.sumo import is_nowhere
from cflenv.traces.values import parse_number

_SCHEDULED = re.compile(r"""\$ns_? at (\S+) ["{](.*)["}]""")
_COMMAND = re.compile(r"\\?\$node_?\(([^()\s]+)\) (?:set ([XYZ])_ (\S+)|setdest (\S+) (\S+) (\S+))")
# Hop counts for ns-2's routing oracle, which its setdest generator writes among the movement.
_ORACLE = ("$god_ ", "set god_ ")
_MAX_LEG_S = 1e12
_MIN_TIMES_BESIDE_STRAY, _STRAY_FACTOR = 3, 3


class _Command(NamedTuple):
    """A ``setdest``, or without a speed, a jump along the one axis that is not NaN."""

    t_s: float
    x: float
    y: float
    speed_mps: float | None
    line: int


class _Waypoint(NamedTuple):
    t_s: float
    x: float
    y: float


@dataclass
class _Script:
    """All that the file says about one node."""

    line: int = 0
    initial: dict[str, float] = field(default_factory=dict)
    commands: list[_Command] = field(default_factory=list)


def read_ns2(path: Path, options: Options) -> Samples:
    """Play each node's commands in order of time. A node waits where it is when it has none."""
    scripts: defaultdict[str, _Script] = defaultdict(_Script)
    for line, text in enumerate(read_lines(path), start=1):
        if statement := " ".join(text.partition("#")[0].split()).rstrip("; "):
            _parse(statement, line, scripts)

    trim_idle = _is_sumo_export(scripts) if options.trim_idle is None else options.trim_idle
    paths = {name: _play(name, script, trim_idle) for name, script in scripts.items()}
    end_s = max((waypoints[-1].t_s for waypoints in paths.values() if waypoints), default=0.0)
    collector = Collector()
    for name, waypoints in paths.items():
        if not trim_idle:
            waypoints.append(waypoints[-1]._replace(t_s=end_s))
        node = collector.new_node(name)
        for t_s, x, y in waypoints:
            collector.add(node, t_s, x, y, scripts[name].line)
    samples = collector.finish("meters")
    samples.last_command_s = _last_command_s(scripts)
    return samples


def _is_sumo_export(scripts: dict[str, _Script]) -> bool:
    """SUMO sends a vehicle to where it already is, and then sends it on at every timestep."""
    signs = []
    for script in scripts.values():
        commands = sorted(script.commands, key=lambda command: command.t_s)
        if steps_s := [round(late.t_s - early.t_s, 6) for early, late in pairwise(commands)]:
            start = {"X": commands[0].x, "Y": commands[0].y, "Z": 0}
            is_steady = steps_s.count(mode(steps_s)) > len(steps_s) / 2
            signs.append(is_steady and script.initial == start)
    return sum(signs) > len(signs) / 2


def _last_command_s(scripts: dict[str, _Script]) -> float:
    """The time of the last command, unless it is a stray that comes long after all others."""
    times_s = sorted(command.t_s for script in scripts.values() for command in script.commands)
    if len(set(times_s)) > _MIN_TIMES_BESIDE_STRAY and times_s[-1] > _STRAY_FACTOR * times_s[-2]:
        times_s.pop()
    return times_s[-1] if times_s else 0.0


def _parse(statement: str, line: int, scripts: defaultdict[str, _Script]) -> None:
    scheduled = _SCHEDULED.fullmatch(statement)
    body = scheduled[2].strip("; ") if scheduled else statement
    if body.startswith(_ORACLE):
        return
    if not (command := _COMMAND.fullmatch(body)):
        raise at_line(
            line, f"{quote(statement)} is neither 'set X_ value' nor 'setdest x y speed' for a node"
        )
    t_s = parse_number(scheduled[1], "time", line) if scheduled else 0.0
    if t_s < 0:
        raise at_line(line, f"time is negative: {t_s:g} s")

    name, axis, value, x, y, speed = command.groups()
    script = scripts[name]
    script.line = script.line or line
    if axis is None:
        speed_mps = parse_number(speed, "speed", line)
        if speed_mps < 0:
            raise at_line(line, f"speed is negative: {speed_mps:g} m/s")
        target = parse_number(x, "x", line), parse_number(y, "y", line)
        script.commands.append(_Command(t_s, *target, speed_mps, line))
        return
    coordinate = parse_number(value, f"{axis}_", line)
    if not scheduled:
        # Tcl runs this before the clock starts, wherever in the file it stands.
        script.initial[axis] = coordinate
    elif axis != "Z":
        target = (coordinate, math.nan) if axis == "X" else (math.nan, coordinate)
        script.commands.append(_Command(t_s, *target, None, line))


def _play(name: str, script: _Script, trim_idle: bool) -> list[_Waypoint]:
    commands = sorted(script.commands, key=lambda command: command.t_s)
    path = [_Waypoint(0.0, script.initial.get("X", math.nan), script.initial.get("Y", math.nan))]
    for t_s, x, y, speed_mps, line in commands:
        here = _stop(path, t_s)
        if speed_mps is None:
            path.append(
                _Waypoint(t_s, here.x if math.isnan(x) else x, here.y if math.isnan(y) else y)
            )
        elif not _is_placed(here):
            raise at_line(line, f"node {quote(name)} moves before its X_ and Y_ are set")
        elif is_nowhere(x, y) or is_nowhere(here.x, here.y):
            path.append(_Waypoint(t_s, x, y))
        elif speed_mps > 0:
            leg_s = math.hypot(x - here.x, y - here.y) / speed_mps
            if leg_s > _MAX_LEG_S:
                raise at_line(line, f"at {speed_mps:g} m/s node {quote(name)} never arrives")
            path.append(_Waypoint(t_s + leg_s, x, y))
    if not _is_placed(path[-1]):
        raise at_line(script.line, f"node {quote(name)} needs both X_ and Y_")
    first_s = 0.0
    if trim_idle:
        first_s = commands[0].t_s if commands else math.inf
    return [point for point in path if _is_placed(point) and point.t_s >= first_s]


def _stop(path: list[_Waypoint], t_s: float) -> _Waypoint:
    """End the path at ``t_s``, cutting short a leg that is under way."""
    last = path[-1]
    if last.t_s > t_s:
        start = path[-2]
        done = (t_s - start.t_s) / (last.t_s - start.t_s)
        x, y = start.x + done * (last.x - start.x), start.y + done * (last.y - start.y)
        path[-1] = _Waypoint(t_s, x, y)
    elif last.t_s < t_s:
        path.append(last._replace(t_s=t_s))
    return path[-1]


def _is_placed(point: _Waypoint) -> bool:
    return not math.isnan(point.x + point.y)
