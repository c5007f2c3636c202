"""Data, models, and how a device trains on its own."""

from cflenv.learning import (
    classification,
    drifting,
    learners,
    meta,
    models,
    modules,
    optimizers,
    partitions,
    regression,
)
