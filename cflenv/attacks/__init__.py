"""What Byzantine devices send and report."""

from cflenv.attacks import (
    adaptive,
    agent,
    mixed,
    models,
    noise,
    periodic,
    poisoning,
    topology,
    updates,
)
from cflenv.attacks.attack import Attack, Knowledge

__all__ = ["Attack", "Knowledge"]
