"""Whether a file's times are calendar times, and which of them are no times at all."""

import numpy as np

from cflenv.traces.errors import on_lines
from cflenv.traces.samples import Samples

_DAY_S = 86_400
_YEAR_S = 365 * _DAY_S
# No simulation runs for three years.
_MIN_POSIX_S = 1e8
# A clock that was never set counts from 1970, or from 1980 in a GPS receiver.
_UNSET_UNTIL_S = 11 * _YEAR_S
_MIN_STRAY_SPREADS = 100


def are_posix_times(samples: Samples) -> bool:
    return bool(np.median(samples.t_s[samples.present]) >= _MIN_POSIX_S)


def without_stray_times(samples: Samples) -> Samples:
    """Leave out samples from a clock that was not set, and lone ones years from the others.

    They would move time zero, or stretch the trace over years in which nothing happens.
    """
    t_s, present = samples.t_s, samples.present
    middle_s = np.median(t_s[present])
    off_s = np.abs(t_s - middle_s)
    stray = present & (off_s > max(_YEAR_S, _MIN_STRAY_SPREADS * np.median(off_s[present])))
    if not stray.any():
        return samples
    far_s, index = np.unique(t_s[stray], return_inverse=True)
    apart = np.diff(far_s, prepend=-np.inf, append=np.inf) > _DAY_S
    unset = (far_s < _UNSET_UNTIL_S) & (middle_s > _UNSET_UNTIL_S)
    stray[stray] = (unset | (apart[:-1] & apart[1:]))[index]
    # A segment that starts with stray samples starts at the first one that is kept.
    in_file = np.argsort(samples.places)
    keep, segments = ~stray[in_file], samples.after_gap[in_file].cumsum()
    samples.after_gap[in_file[keep]] = np.diff(segments[keep], prepend=0) > 0
    kept = samples.where(~stray)
    if stray.any():
        lines = np.sort(samples.lines[stray])
        kept.left_out += (on_lines(lines[0], len(lines), "the time is years from the others"),)
    return kept
