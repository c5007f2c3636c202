"""Rules that turn a device's own model and its inbox into its next model."""

from cflenv.aggregation import (
    averaging,
    centerpoint,
    coordinatewise,
    guarded,
    learned,
    performance,
    screening,
    selection,
)
from cflenv.aggregation.custom import PerDeviceRule, per_device
from cflenv.aggregation.rule import Context, Rule
from cflenv.aggregation.standalone import aggregate

__all__ = ["Context", "PerDeviceRule", "Rule", "aggregate", "per_device"]
