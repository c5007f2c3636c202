"""Mobility traces: SUMO FCD, ns-2, BonnMotion, GPX and CSV files as positions over time."""

from .errors import TraceError
from .read import read_trace
from .trace import Trace

__all__ = ["Trace", "TraceError", "read_trace"]
