"""Units, ids and numbered columns in tables."""

import math
from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cflenv.traces import Trace, TraceError

Load = Callable[..., Trace]


@pytest.mark.parametrize(
    ("x", "y", "named", "length_m"),
    [
        ("x (ft)", "y (ft)", True, 30.48),
        ("x (ft)", "y (ft)", False, 30.48),
        ("X_KM", "Y_KM", False, 100_000),
        ("posXcm", "posYcm", False, 1),
        ("x [in]", "y [in]", False, 2.54),
        ("eastMiles", "northMiles", True, 160_934.4),
        ("east", "north (mm)", True, 0.1),
        ("x_in", "y_in", True, 100),
        ("Easting (UTM)", "Northing (UTM)", True, 100),
    ],
)
def test_lengths_become_meters(load: Load, x: str, y: str, named: bool, length_m: float) -> None:
    columns = {"x": x, "y": y} if named else None
    trace = load("a.csv", f"id,t,{x},{y}\n1,0,0,0\n1,1,100,-100", columns=columns)
    assert_allclose(trace.positions(1), [[length_m, -length_m]])


def test_pixels_have_no_length(load: Load) -> None:
    text = "t,x (px),y (px)\n0,3,4"
    with pytest.raises(TraceError, match=r"'x \(px\)' .* cannot be turned into meters"):
        load("a.csv", text)
    assert load("a.csv", text, coordinates="meters").positions(0).tolist() == [[3, 4]]


@pytest.mark.parametrize(
    ("names", "per_degree"),
    [("lon_rad,lat_rad", math.pi / 180), ("longitudeE7,latitudeE7", 1e7), ("x (°),y (°)", 1)],
)
def test_angles_become_degrees(load: Load, names: str, per_degree: float) -> None:
    trace = load("a.csv", f"t,{names}\n0,{7 * per_degree},{45 * per_degree}")
    assert trace.origin_deg == pytest.approx((45, 7))


@pytest.mark.parametrize(
    ("name", "named", "end_s"),
    [
        ("time (min)", False, 180),
        ("t_h", False, 10_800),
        ("Time [d]", False, 259_200),
        ("TIMEMS", False, 0.003),
        ("t (µs)", False, 3e-6),
        ("elapsed_ms", True, 0.003),
        ("minutes since start", True, 180),
        ("time_of_day", True, 3),
    ],
)
def test_times_become_seconds(load: Load, name: str, named: bool, end_s: float) -> None:
    trace = load("a.csv", f"{name},x,y\n0,0,0\n3,9,9", columns={"time": name} if named else None)
    assert trace.end_s == pytest.approx(end_s)


def test_plain_names_come_before_those_with_other_units(load: Load) -> None:
    trace = load("a.csv", "id,frame,t_min,t,x_ft,y_ft,x,y\na,1500,1,60,10,0,3,0")
    assert trace.positions(60).tolist() == [[3, 0]]


@pytest.mark.parametrize("name", ["frame", "Frame_ID", "time (frames)"])
@pytest.mark.parametrize("named", [False, True])
def test_frames_need_a_rate(load: Load, name: str, named: bool) -> None:
    text, columns = f"{name},id,x,y\n0,1,0,5\n25,1,30,5", {"time": name} if named else None
    with pytest.raises(TraceError, match="counts frames; pass frame_rate"):
        load("a.csv", text, columns=columns)
    trace = load("a.csv", text, columns=columns, frame_rate=25)
    assert (trace.end_s, trace.positions(0.5).tolist()) == (1, [[15, 5]])


def test_a_frame_rate_does_not_divide_seconds(load: Load) -> None:
    assert load("a.csv", "id,time,frame,x,y\na,2,50,0,0", frame_rate=25).end_s == 2
    with pytest.raises(TraceError, match="does not count frames"):
        load("a.csv", "time (s),x,y\n2,0,0", frame_rate=25)


@pytest.mark.parametrize(
    ("step_s", "decimals", "step_deg"),
    [(600, 9, 0.001), (1, 9, 0), (3600, 9, 0), (1800, 5, 0.001), (86_400, 1, 0.1)],
)
def test_day_numbers_are_never_taken_for_seconds(
    load: Load, step_s: int, decimals: int, step_deg: float
) -> None:
    days = 45355.4 + np.arange(20) * step_s / 86_400
    rows = (f"1,{day:.{decimals}f},{45 + i * step_deg:.3f},7" for i, day in enumerate(days))
    text = "id,timestamp,lat,lon\n" + "\n".join(rows)
    with pytest.raises(TraceError, match="time_unit='serial_date'"):
        load("a.csv", text)
    assert load("a.csv", text, time_unit="serial_date").end_s == pytest.approx(19 * step_s, abs=0.5)


@pytest.mark.parametrize(("step_s", "jitter_s"), [(1, 0), (0.01, 0), (0.1, 0.01)])
def test_seconds_of_the_day_are_not_taken_for_days(
    load: Load, step_s: float, jitter_s: float
) -> None:
    t_s = 45_355 + step_s * np.arange(50) + np.random.default_rng(0).uniform(0, jitter_s, 50)
    trace = load("a.csv", "t,x,y\n" + "\n".join(f"{t:.6f},{30 * (t - 45_355)},0" for t in t_s))
    assert trace.end_s == pytest.approx(t_s[-1], abs=1e-6)


def test_a_row_number_is_not_an_id(load: Load) -> None:
    text = "id,lane,track_no,t,x,y\n1,0,7,0,0,0\n2,0,7,1,5,0\n3,0,7,2,9,0"
    with pytest.raises(TraceError, match=r"line 1: 'id' .* columns=\{'id': 'track_no'\}"):
        load("a.csv", text)
    assert load("a.csv", text, columns={"id": "track_no"}).ids == ("7",)
    assert load("a.csv", text, columns={"id": "id"}).ids == ("1", "2", "3")


def test_a_snapshot_has_one_row_per_node(load: Load) -> None:
    assert load("a.csv", "id,t,x,y\n1,0,0,0\n2,0,5,0\n3,0,9,0").ids == ("1", "2", "3")


@pytest.mark.parametrize("above", ["", "Taxi 7\n\n", "cab,when,e,n\n", "0,1,2,3\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_numbered_columns_need_no_header(load: Load, above: str, separator: str) -> None:
    rows = "7,2020-03-01 10:00:00,116.30,39.90\n7,2020-03-01 10:05:00,116.31,39.91\n"
    text = (above + rows).replace(",", separator)
    with pytest.raises(TraceError, match="number them from 0"):
        load("a.txt", text)
    trace = load("a.txt", text, columns={"id": 0, "time": 1, "lon": 2, "lat": 3})
    assert (trace.ids, trace.start_s, trace.end_s) == (("7",), 0, 300)
    assert trace.origin_deg == pytest.approx((39.905, 116.305))


def test_numbered_columns_keep_the_units_of_a_header(load: Load) -> None:
    text = "cab  at_ms  e_ft  n_ft\na  0  0  0\na  500  100  0"
    trace = load("a.txt", text, columns={"id": "cab", "time": 1, "x": 2, "y": 3})
    assert_allclose(trace.positions(0.5), [[30.48, 0]])
    with pytest.raises(TraceError, match="count from 0"):
        load("a.txt", text, columns={"id": 1, "time": 2, "x": 3, "y": 4})
