"""Small scenarios that keep the tests quick."""

import cflenv

TINY = {
    "num_rounds": 4,
    "data": {"downsample": 4, "validation_size": 10},
    "model.hidden": [5],
    "learner.batch_size": 4,
    "radio.bandwidth_hz": 7800,
}


def tiny(overrides=None):
    return cflenv.load_scenario("small", TINY).override(overrides or {})


def tiny_task(name="matching", overrides=None):
    """A challenge task among 8 honest devices, with the tiny model."""
    small = {key: value for key, value in TINY.items() if key != "radio.bandwidth_hz"}
    return cflenv.load_scenario(name, small | {"network.num_honest": 8}).override(overrides or {})
