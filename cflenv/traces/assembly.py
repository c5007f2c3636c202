"""From a reader's samples to a trace: gaps, meters and time zero."""

import numpy as np

from cflenv.traces.degrees import may_be_degrees
from cflenv.traces.errors import at_line
from cflenv.traces.options import Options
from cflenv.traces.projection import project
from cflenv.traces.samples import Mask, Samples, lower_median
from cflenv.traces.trace import Floats, Trace

# A silence longer than both of these is a logger that was off, not one slow leg.
_MIN_SILENCE_S = 3600
_MIN_SILENCE_STEPS = 100
# An outlier is further from the median position than both of these.
_MIN_OUTLIER_M = 100
_MIN_OUTLIER_SPREADS = 20


def assemble(samples: Samples, options: Options) -> Trace:
    present = samples.present
    joined = np.append((np.diff(samples.nodes) == 0) & ~samples.after_gap[1:] & present[1:], False)
    if options.max_gap_s is not None:
        # Rounded, since POSIX times in doubles differ by up to 0.2 microseconds from the text.
        joined[:-1] &= np.round(np.diff(samples.t_s), 6) <= options.max_gap_s
    elif options.applies("max_gap_s"):
        _cut_silences(samples, joined)
    samples, joined = samples.where(present), joined[present]

    xy_m, origin_deg = _in_meters(samples, options)
    t_s, epoch_s = samples.t_s, None
    if samples.calendar:
        epoch_s = float(t_s.min())
        t_s = np.round(t_s - epoch_s, 6)
    # A node that never has a position gives up its number.
    starts_node = np.diff(samples.nodes, prepend=-1) > 0
    return Trace(
        [samples.ids[node] for node in samples.nodes[starts_node]],
        starts_node.cumsum() - 1,
        t_s,
        xy_m,
        joined,
        center_m=_center_m(xy_m),
        epoch_s=epoch_s,
        origin_deg=origin_deg,
        last_command_s=samples.last_command_s,
    )


def _cut_silences(samples: Samples, joined: Mask) -> None:
    """Unjoin the legs on which a node would glide for hours between two recordings."""
    leg_s = np.diff(samples.t_s)
    long = np.flatnonzero(joined[:-1] & (leg_s > _MIN_SILENCE_S))
    long = long[(samples.xy[long] != samples.xy[long + 1]).any(axis=1)]
    nodes, starts = np.unique(samples.nodes[long], return_index=True)
    for node, legs in zip(nodes, np.split(long, starts)[1:], strict=True):
        first, end = np.searchsorted(samples.nodes, [node, node + 1])
        own_s = leg_s[first : end - 1]
        joined[legs] = leg_s[legs] <= _MIN_SILENCE_STEPS * lower_median(own_s[own_s > 0])


def _in_meters(samples: Samples, options: Options) -> tuple[Floats, tuple[float, float] | None]:
    coordinates = options.coordinates or samples.coordinates
    if coordinates is None and may_be_degrees(samples):
        first = samples.places.argmin()
        x, y = samples.xy[first]
        raise at_line(
            samples.lines[first],
            f"x = {x:g}, y = {y:g} and the other positions could be meters or degrees; pass "
            "coordinates='meters' or coordinates='degrees'",
        )
    return project(samples.xy, samples.lines) if coordinates == "degrees" else (samples.xy, None)


def _center_m(xy_m: Floats) -> Floats:
    """The middle of the bounding box of all positions but outliers."""
    x_m, y_m = xy_m.T
    off_m = np.hypot(x_m - lower_median(x_m), y_m - lower_median(y_m))
    usual = off_m <= max(_MIN_OUTLIER_SPREADS * float(lower_median(off_m)), _MIN_OUTLIER_M)
    return np.array([(axis[usual].min() + axis[usual].max()) / 2 for axis in (x_m, y_m)])
