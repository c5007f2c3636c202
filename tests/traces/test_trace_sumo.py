"""One small SUMO run, in each form that SUMO and its tools give it."""

from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cflenv.traces import Trace, TraceError

Load = Callable[..., Trace]
NOWHERE = "-1073741824.00"

# Time, kind, id and x. The bus is teleported at 3 s, and has no position at 5 s.
RUN = [
    (0, "person", "walker", 1),
    (1, "vehicle", "bus", 10),
    (1, "person", "bus", 2),
    (1, "container", "box", 3),
    (2, "vehicle", "bus", 20),
    (2, "person", "bus", 4),
    (4, "vehicle", "bus", 70),
    (5, "vehicle", "bus", NOWHERE),
    (6, "vehicle", "bus", 90),
]
STEPS = {t: [row[1:] for row in RUN if row[0] == t] for t in range(7)}


def xml() -> str:
    steps = (
        f'<timestep time="{t}">'
        + "".join(f'<{kind} id="{name}" x="{x}" y="{x}"/>' for kind, name, x in rows)
        + "</timestep>"
        for t, rows in STEPS.items()
    )
    return f"<fcd-export>{''.join(steps)}</fcd-export>"


def own_csv(prefix: str) -> str:
    names = [prefix + name for name in ("id", "x", "y", "type", "lane", "edge", "slope")]
    lines = [";".join(["timestep_time" if prefix else "time", *names])]
    cells = {"vehicle": "coach;a_0;", "person": "adult;;a", "container": "DEFAULT_CONTAINERTYPE;;a"}
    for t, rows in STEPS.items():
        step = [f"{t}.00;{name};{x};{x};{cells[kind]};0.00" for kind, name, x in rows]
        lines += step or [f"{t}.00;;;;;;;"]
    return "\n".join(lines)


def converted_csv() -> str:
    kinds = ("person", "vehicle", "container")
    lines = ["timestep_time" + "".join(f";{kind}_id;{kind}_x;{kind}_y" for kind in kinds)]
    for t, rows in STEPS.items():
        for kind, name, x in rows or [("", "", "")]:
            lines.append(
                f"{t}" + "".join(f";{name};{x};{x}" if k == kind else ";;;" for k in kinds)
            )
    return "\n".join(lines)


def exported_gpx(points: list[tuple[float, float, float]]) -> str:
    body = "".join(f'\n<trkpt lon="{x}" lat="{y}"><time>{t}</time></trkpt>' for t, x, y in points)
    return f'<gpx version="1.0"><trk><name>car</name><trkseg>{body}</trkseg></trk></gpx>'


def exported_ns2(node: int, start_s: int, xs: list[object]) -> str:
    lines = [
        f"$node_({node}) set {axis}_ {v}" for axis, v in zip("XYZ", (xs[0], xs[0], 0), strict=True)
    ]
    for t, x in enumerate(xs, start_s):
        lines.append(f'$ns_ at {t}.0 "$node_({node}) setdest {x} {x} 100"')
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize(
    "text",
    [xml(), *map(own_csv, ("person_", "vehicle_", "container_", "")), converted_csv()],
    ids=["xml", "person first", "vehicle first", "container first", "plain", "xml2csv"],
)
def test_every_form_has_the_same_nodes_and_gaps(load: Load, text: str) -> None:
    trace = load("a.txt", text)
    assert trace.ids == ("bus", "person:bus", "walker")
    x_m = trace.positions([0, 1.5, 3, 4, 4.5, 5, 6])[..., 0].T
    assert_array_equal(np.nan_to_num(x_m[0]), [0, 15, 0, 70, 0, 0, 90])
    assert_array_equal(np.nan_to_num(x_m[1:, :3]), [[0, 3, 0], [1, 0, 0]])
    assert trace.bounds_m.tolist() == [[1, 1], [90, 90]]


def test_choosing_the_vehicles_reports_the_persons(load: Load) -> None:
    with pytest.warns(UserWarning, match="leaves out the nodes in 'person_x'"):
        assert load("a.csv", converted_csv(), columns={"id": "vehicle_id"}).ids == ("bus",)


@pytest.mark.parametrize(
    ("option", "origin_deg"),
    [
        ('<fcd-output.geo value="true"/>', (45, 7)),
        ('<fcd-output.geo value="false"/>', None),
        ("", None),
    ],
)
def test_metadata_says_whether_positions_are_degrees(
    load: Load, option: str, origin_deg: tuple[int, int] | None
) -> None:
    metadata = (
        f"<metadata><sumoConfiguration><output>{option}</output></sumoConfiguration></metadata>"
    )
    steps = "".join(
        f'<timestep time="{t}"><vehicle id="a" x="{x}" y="45"/></timestep>'
        for t, x in enumerate([6.999, 7, 7.001])
    )
    trace = load("a.xml", f"<!-- -->\n<fcd-export>{metadata}{steps}</fcd-export>")
    assert trace.origin_deg == pytest.approx(origin_deg)


def test_exported_gpx_keeps_its_seconds(load: Load) -> None:
    trace = load("a.gpx", exported_gpx([(3.0, 7, 45), (13.0, 7, 45.001)]))
    assert (trace.start_s, trace.end_s, trace.epoch_s) == (3, 13, None)
    assert_allclose(trace.positions(13) - trace.positions(3), [[0, 111.132]], atol=0.002)


@pytest.mark.parametrize("x_m", [5.06, 5000.06])
def test_exported_gpx_may_hold_meters(load: Load, x_m: float) -> None:
    trace = load("a.gpx", exported_gpx([(3.0, x_m, 2), (4.0, x_m + 1, 2)]))
    assert_allclose(trace.positions([3, 4])[:, 0], [[x_m, 2], [x_m + 1, 2]])


def test_a_person_and_a_vehicle_in_one_track_are_refused(load: Load) -> None:
    with pytest.raises(TraceError, match=r"line 3: .* two positions for one time"):
        load("a.gpx", exported_gpx([(3.0, 5, 2), (3.0, 1, -1)]))


def test_exported_ns2_vehicles_are_absent_outside_their_trips(load: Load) -> None:
    text = exported_ns2(0, 0, [0, 10, 20]) + exported_ns2(1, 5, [0, 10, NOWHERE, 50, 60])
    x_m = load("a.tcl", text).positions([1.5, 5, 7.5, 8.5])[..., 0].T
    assert_allclose(x_m, [[10, np.nan, np.nan, np.nan], [np.nan, 0, np.nan, 50]])
    assert load("a.tcl", text, trim_idle=False).positions(4).tolist() == [[20, 20], [0, 0]]


def test_other_ns2_nodes_wait_even_if_they_start_with_a_pause(load: Load) -> None:
    text = exported_ns2(0, 5, [0, 10, 20]).replace("at 7.0", "at 31.7")
    assert load("a.tcl", text).positions(0).tolist() == [[0, 0]]
