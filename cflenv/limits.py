"""Limits on the settings of built-in parts, past which a run would overflow or never end."""

from typing import Any

from pydantic import BaseModel

MAX_WHOLE_NUMBER = 10**9
MAX_SEEDS = 10_000
MAX_BY_NAME = {
    "adaptation_size": 10_000,
    "channels": 1_024,
    "dimension": 10_000,
    "hidden": 100_000,
    "iterations": 100_000,
    "local_steps": 10_000,
    "num_steps": 10_000,
    "num_trials": 100,
    "restarts": 100,
    "shards_per_device": 10_000,
}
MAX_LENGTH_BY_NAME = {"attacks": 32, "channels": 32, "hidden": 32}
# The simulation computes in float32, and needs room for products of settings.
MIN_MAGNITUDE, MAX_MAGNITUDE = 1e-30, 1e30


def check_limits(value: Any, key: str = "") -> None:
    """Refuse the value of the setting ``key``, or any value inside it, if it is past its limit."""
    name = key.rpartition(".")[2]
    if isinstance(value, BaseModel):
        # A user's part sets its own limits.
        if type(value).__module__.startswith("cflenv."):
            for field, item in value:
                check_limits(item, f"{key}.{field}".lstrip("."))
    elif isinstance(value, tuple):
        if len(value) > (most := MAX_LENGTH_BY_NAME.get(name, len(value))):
            raise ValueError(f"{key}: the limit is {most} entries, got {len(value):,}")
        for item in value:
            check_limits(item, key)
    elif isinstance(value, int):
        if value > (most := MAX_BY_NAME.get(name, MAX_WHOLE_NUMBER)):
            raise ValueError(f"{key}: the limit is {most:,}, got {value:,}")
    elif isinstance(value, float) and value and not MIN_MAGNITUDE <= abs(value) <= MAX_MAGNITUDE:
        raise ValueError(
            f"{key}: the magnitude must be from {MIN_MAGNITUDE} to {MAX_MAGNITUDE}, got {value}"
        )
