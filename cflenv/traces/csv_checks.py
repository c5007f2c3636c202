"""Doubts about a table that show only once all its rows are read."""

from collections.abc import Iterable

import numpy as np

from cflenv.traces.degrees import METERS_PER_DEGREE
from cflenv.traces.errors import at_line, quote
from cflenv.traces.options import Repeats
from cflenv.traces.samples import Samples, lower_median

# A spreadsheet's day numbers from 1982 to 2119, which are also seconds of a day from 8:20 to 22:13.
_SERIAL_RANGE = (30_000, 80_000)
# Read as seconds, these would be over a hundred samples a second and faster than sound.
_MIN_STEP_S, _MAX_SPEED_MPS = 0.009, 400
_MIN_ROW_NUMBERS = 3


def without_repeats(samples: Samples, repeats: Repeats | None) -> Samples:
    """One row per node and time."""
    repeated = (np.diff(samples.nodes) == 0) & (np.diff(samples.t_s) == 0)
    present, xy = samples.present, samples.xy
    conflict = repeated & (present[1:] != present[:-1])
    advice = "remove one"
    if repeats is None and not conflict.any():
        conflict = repeated & present[1:] & (xy[1:] != xy[:-1]).any(axis=1)
        advice = "pass repeats='first' or repeats='last'"
    if conflict.any():
        first = conflict.argmax()
        raise at_line(
            samples.lines[first + 1],
            f"node {quote(samples.ids[samples.nodes[first]])} has another position for the same "
            f"time on line {samples.lines[first]}; {advice}",
        )
    return samples.where(~np.insert(repeated, len(repeated) if repeats == "last" else 0, False))


def refuse_day_numbers(samples: Samples) -> None:
    """Refuse times without a unit that suit a spreadsheet's dates at least as well as seconds."""
    t = samples.t_s
    if not _SERIAL_RANGE[0] < lower_median(t) < _SERIAL_RANGE[1]:
        return
    leg_s, _ = samples.legs()
    to_meters = METERS_PER_DEGREE if samples.coordinates == "degrees" else 1
    # Days end in endless decimals, which are round again as a time of day.
    second_of_day = t % 1 * 86_400
    are_clock_times = (np.abs(t - t.round(4)) > 1e-9) & (
        np.abs(second_of_day - second_of_day.round()) < 0.05
    )
    if (
        (len(leg_s) and lower_median(leg_s) < _MIN_STEP_S)
        or samples.typical_speed() * to_meters > _MAX_SPEED_MPS
        or are_clock_times.mean() > 0.3
    ):
        first = samples.lines.argmin()
        raise at_line(
            samples.lines[first],
            f"time {t[first]} could be seconds or a spreadsheet's date; pass time_unit='s' or "
            "time_unit='serial_date'",
        )


def ids_count_rows(samples: Samples) -> bool:
    """Whether most rows have an id of their own, in a table that is not one snapshot."""
    num_rows = len(samples.nodes)
    num_single = int((np.bincount(samples.nodes) == 1).sum())
    if num_single < max(_MIN_ROW_NUMBERS, 0.7 * num_rows):
        return False
    return bool(np.unique(samples.t_s, return_counts=True)[1].max() < 0.7 * num_rows)


def columns_fit_for_ids(rows: list[list[str]], time: int, columns: Iterable[int]) -> list[int]:
    """Those whose values repeat, but hardly ever at one time; the fewest values first."""
    num_values = {}
    for column in columns:
        cells = [(row[column], row[time]) for row in rows if len(row) > column and row[column]]
        num_distinct = len({value for value, _ in cells})
        if len(set(cells)) >= 0.7 * len(rows) > num_distinct:
            num_values[column] = num_distinct
    return sorted(num_values, key=lambda column: num_values[column])
