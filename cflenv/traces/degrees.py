"""Telling degrees from meters where a file does not. No single sample decides."""

import numpy as np

from cflenv.traces.samples import Samples, lower_median
from cflenv.traces.trace import Floats

METERS_PER_DEGREE = 111_000
# An airliner's speed in degrees, and slower than a snail's in meters.
_MAX_DEGREES_PER_S = 0.003
_MIN_SAMPLES_BESIDE_STRAY = 3


def may_be_degrees(samples: Samples) -> bool:
    """Whether unlabeled positions suit degrees too well to be taken for meters."""
    xy = samples.xy
    if not _are_on_earth(xy):
        return False
    finer_than_millimeters = np.abs(xy - xy.round(3)).max(axis=1) > 1e-9
    crawls = 0 < samples.typical_speed() < _MAX_DEGREES_PER_S
    return _fit_a_town(xy) or bool(crawls and finer_than_millimeters.mean() > 0.5)


def cannot_be_degrees(samples: Samples) -> bool:
    """Whether positions that are labeled as degrees make sense only as meters."""
    xy = samples.xy[samples.present]
    return not _are_on_earth(xy) or samples.typical_speed() > _MAX_DEGREES_PER_S


def _are_on_earth(xy: Floats) -> bool:
    return bool((np.abs(xy) <= (180, 90)).all(axis=1).mean() > 0.5)


def _fit_a_town(xy: Floats) -> bool:
    """Whether all points but a few strays lie within one unit, and away from (0, 0)."""
    near = xy[(np.abs(xy - lower_median(xy)) < 1).all(axis=1)]
    num_strays = len(xy) - len(near)
    if num_strays and (len(near) < _MIN_SAMPLES_BESIDE_STRAY or num_strays > 1 + len(xy) // 100):
        return False
    return bool(np.abs(near).max() > 1 and 0 < np.ptp(near, axis=0).max() < 1)
