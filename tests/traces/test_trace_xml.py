from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cflenv.traces import Trace, TraceError

Load = Callable[..., Trace]
ABSENT = [np.nan, np.nan]

GEO = '<!-- <configuration><fcd-output.geo value="true"/></configuration> -->'
# Meters in a thousandth of a degree at latitude 45, from the WGS 84 radii of curvature.
EAST_M, NORTH_M = 78.847, 111.132


def car(x: object, y: object = 0, name: str = "r1#1", tag: str = "vehicle") -> str:
    return f'<{tag} id="{name}" x="{x}" y="{y}" speed="1"/>'


def fcd(steps: dict[object, str], header: str = "") -> str:
    body = "".join(f'<timestep time="{t}">{rows}</timestep>\n' for t, rows in steps.items())
    return f"{header}<fcd-export>\n{body}</fcd-export>"


def point(second: int, lat: float = 45, lon: float = 7, zone: str = "12:00:{:02}Z") -> str:
    return f'\n<trkpt lat="{lat}" lon="{lon}"><time>2024-05-01T{zone.format(second)}</time></trkpt>'


def track(*segments: str, name: str = "") -> str:
    return f"<trk><name>{name}</name>{''.join(f'<trkseg>{s}</trkseg>' for s in segments)}</trk>"


def gpx(body: str) -> str:
    return f'<gpx xmlns="http://www.topografix.com/GPX/1/1">{body}</gpx>'


def test_a_vehicle_is_absent_while_timesteps_leave_it_out(load: Load) -> None:
    trace = load("a.xml", fcd({10: car(0), 11: car(10), 12: "", 13: car(50), 14: car(60)}))
    assert (trace.ids, trace.start_s, trace.epoch_s) == (("r1#1",), 10, None)
    found = trace.positions([10.5, 11, 11.5, 12, 12.5, 13.5])[:, 0, 0]
    assert_allclose(found, [5, 10, np.nan, np.nan, np.nan, 55])


def test_clock_times_and_a_person_with_a_vehicles_id(load: Load) -> None:
    rows = car(7, name="0", tag="person") + car(3, name="0") + car(9, name="p", tag="person")
    trace = load("a.xml", fcd({"0:1:0.50": rows, "1:00:00:00": rows}))
    assert (trace.ids, trace.start_s, trace.end_s) == (("0", "p", "person:0"), 60.5, 86_400)
    assert trace.positions(100)[:, 0].tolist() == [3, 9, 7]


def test_degrees_need_the_header_or_an_option(load: Load) -> None:
    steps: dict[object, str] = {0: car(7, 45), 1: car(7.001, 45), 2: car(7, 45.001)}
    for trace in (load("a.xml", fcd(steps, GEO)), load("a.xml", fcd(steps), coordinates="degrees")):
        found = trace.positions([0, 1, 2])[:, 0]
        assert_allclose(found, [[0, 0], [EAST_M, 0], [0, NORTH_M]], atol=0.002)
        assert trace.origin_deg == (45, 7)
    with pytest.raises(TraceError, match="could be meters or degrees"):
        load("a.xml", fcd(steps))
    flat = load("a.xml", fcd(steps, GEO.replace("true", "false")))
    assert flat.positions(0).tolist() == [[7, 45]]


def test_gpx_tracks_share_a_clock_and_segments_leave_gaps(load: Load) -> None:
    first = track(point(10) + point(20, lat=45.001), point(40) + point(50), name="bike")
    second = track(point(15, zone="14:00:{:02}+02:00"), name="bike")
    trace = load(
        "a.gpx", gpx('<wpt lat="0" lon="0"/>' + first + track("") + second + track(point(11)))
    )
    assert trace.ids == ("bike", "bike (3)", "track4")
    assert (trace.first_s.tolist(), trace.epoch_s) == ([0, 5, 1], 1_714_564_810)
    found = trace.positions([5, 20, 35])[:, 0]
    assert_allclose(found, [[0, NORTH_M / 2], ABSENT, [0, 0]], atol=0.002)


def test_max_gap_splits_a_track(load: Load) -> None:
    trace = load("a.gpx", gpx(track(point(0) + point(5) + point(50))), max_gap_s=5)
    assert_allclose(trace.positions([2, 20, 50])[:, 0], [[0, 0], ABSENT, [0, 0]], atol=1e-6)


def test_a_track_may_cross_the_180th_meridian(load: Load) -> None:
    trace = load("a.gpx", gpx(track(point(0, lon=179.9995) + point(1, lon=-179.9995))))
    assert_allclose(trace.positions(1) - trace.positions(0), [[EAST_M, 0]], atol=0.002)


@pytest.mark.parametrize("definition", ['"5"', 'SYSTEM "five.txt"'])
@pytest.mark.parametrize("body", [fcd({0: car("&e;")}), gpx(track(point(0), name="&e;"))])
def test_entities_are_never_expanded(load: Load, definition: str, body: str) -> None:
    with pytest.raises(TraceError, match="line 2: a DOCTYPE"):
        load("a.xml", f"\n<!DOCTYPE a [<!ENTITY e {definition}>]>{body}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (fcd({0: car(1), 1: car("east")}), "line 3: x is 'east'"),
        (fcd({0: '<vehicle id="a" x="1"/>'}), "line 2: <vehicle> has no y"),
        (fcd({2: car(1), 1: car(1)}), "line 3: time goes back"),
        (fcd({0: car(1) + car(2)}), "line 2: vehicle 'r1#1' appears twice"),
        (fcd({0: car(1)})[:-20], "line 2: the file is cut short"),
        (fcd({0: car(500)}, GEO), "line 2: .* not on Earth"),
        (fcd({0: ""}), "holds no positions"),
        ("<routes/>", "line 1: the root element is 'routes'"),
        ('<?xml version="1.0" encoding="x"?><gpx/>', "line 1: the declared encoding"),
        ("<gpx>" + "<a>" * 99, "line 1: elements are nested"),
        (gpx("<rte/>"), "has no <trk>"),
        (gpx(track('\n<trkpt lat="1" lon="1"/>')), "line 2: <trkpt> has no <time>"),
        (gpx(track(point(5) + point(3))), "line 3: the track's time goes back by 2 s"),
        (gpx(track(point(0) + point(1, 0, 0) + point(2))), "line 3: .* 1,000 km"),
    ],
)
def test_errors_name_the_line(load: Load, text: str, message: str) -> None:
    with pytest.raises(TraceError, match=f"a.xml: {message}"):
        load("a.xml", text)


def test_points_without_a_time_are_reported_and_the_rest_is_read(load: Load) -> None:
    untimed = '\n<trkpt lat="10" lon="20"/>'
    text = gpx(track(untimed * 2, name="plan") + track(point(0) + untimed + point(9), name="ride"))
    with pytest.warns(UserWarning, match="has no <time>") as reports:
        trace = load("a.gpx", text)
    assert (trace.ids, trace.end_s, trace.origin_deg) == (("ride",), 9, (45, 7))
    assert [str(report.message).partition("a.gpx: ")[2] for report in reports] == [
        "line 2: a point of 'plan' has no <time>; it is left out, like 1 more",
        "line 5: a point of 'ride' has no <time>; it is left out",
    ]


def test_a_point_from_an_unset_clock_neither_ends_a_track_nor_closes_a_gap(load: Load) -> None:
    unset = point(0).replace("2024", "1970")
    with pytest.warns(UserWarning, match="line 4: the time is years from the others"):
        trace = load("a.gpx", gpx(track(point(0) + point(2), unset + point(6) + point(8))))
    assert_allclose(trace.positions([1, 4, 7])[:, 0], [[0, 0], ABSENT, [0, 0]], atol=1e-6)
