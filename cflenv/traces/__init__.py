"""Mobility traces: SUMO FCD, ns-2, BonnMotion, GPX and CSV files as positions over time."""

from cflenv.traces.errors import TraceError
from cflenv.traces.read import read_trace
from cflenv.traces.trace import Trace

__all__ = ["Trace", "TraceError", "read_trace"]
