"""The policies to compare with."""

from cflenv.policies.baselines import pairing, planner, simple, trust
from cflenv.policies.baselines.baseline import Act, Baseline

__all__ = ["Act", "Baseline"]
