"""One stray row is refused by its line, or leaves all other rows as they were."""

import re
import warnings
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cflenv.traces import Trace, TraceError

Load = Callable[..., Trace]
POSIX_S = 1_700_000_000
NUM_NODES, NUM_STEPS = 3, 8


class Form(NamedTuple):
    """A kind of file. Each row is a line that can stand anywhere between head and tail."""

    name: str
    head: str
    row: Callable[[int, float, float, float], str]
    tail: str = ""
    first_s: float = 0
    degrees: bool = False
    step_s: float = 1


def iso(t_s: float) -> str:
    return datetime.fromtimestamp(t_s, UTC).isoformat()


def table(node: int, t: object, x: float, y: float) -> str:
    return f"{node},{t},{x:.6f},{y:.6f},"


def fcd(node: int, t: float, x: float, y: float) -> str:
    return f'<timestep time="{t}"><vehicle id="{node}" x="{x:.6f}" y="{y:.6f}"/></timestep>'


def gpx(node: int, t: object, x: float, y: float) -> str:
    point = f'<trkpt lon="{x:.6f}" lat="{y:.6f}"><time>{t}</time></trkpt>'
    return f"<trk><name>{node} {t}</name><trkseg>{point}</trkseg></trk>"


def ns2(node: int, t: float, x: float, y: float) -> str:
    return f'$ns_ at {t} "$node_({node}) setdest {x} {y} 5"'


PLANAR, GEOGRAPHIC = "id,t,x,y,note", "id,t,lon,lat,note"
PLACED = "\n".join(f"$node_({n}) set {axis}_ 1000" for n in (0, 1, 2, 9) for axis in "XY")
FORMS = {
    "seconds": Form("a.csv", PLANAR, table),
    "posix": Form("a.csv", GEOGRAPHIC, table, first_s=POSIX_S, degrees=True),
    "dates": Form("a.csv", PLANAR, lambda n, t, *xy: table(n, iso(t), *xy), first_s=POSIX_S),
    "three decimals": Form(
        "a.csv", PLANAR, lambda n, t, x, y: f"{n},{t:.0f},{x / 9:.3f},{y / 9:.3f},"
    ),
    "fcd": Form("a.xml", "<fcd-export>", fcd, "</fcd-export>"),
    "gpx": Form("a.gpx", "<gpx>", lambda n, t, *xy: gpx(n, iso(t), *xy), "</gpx>", POSIX_S, True),
    "gpx in seconds": Form("a.gpx", "<gpx>", gpx, "</gpx>", degrees=True),
    "ns2": Form("a.tcl", PLACED, ns2),
    "bonnmotion": Form("a.movements", "# nodes", lambda n, t, x, y: f"{t} {x} {y} {t + 1} {x} {y}"),
}
AMBIGUOUS = {
    "degrees in a table": Form("a.csv", PLANAR, table, degrees=True),
    "degrees in fcd": Form("a.xml", "<fcd-export>", fcd, "</fcd-export>", degrees=True),
    "day numbers": Form("a.csv", PLANAR, table, first_s=45_355.4, step_s=1 / 144),
    "row numbers": Form("a.csv", PLANAR, lambda n, t, *xy: table(int(10 * t) + n, t, *xy)),
}
OTHER_FORMATS = ["<gpx>", "<fcd-export>", "$node_(0) set X_ 1"]


def draw_rows(form: Form, rng: np.random.Generator) -> tuple[list[str], list[str]]:
    """A sound file's rows, and strays for it, of a node of their own."""
    xy = 1000 + rng.uniform(0, 200, (NUM_NODES, 2)) + rng.normal(0, 3, (NUM_STEPS, NUM_NODES, 2))
    if form.degrees:
        xy = xy / 1e5 + (7, 45)
    times = [form.first_s + step * form.step_s for step in range(NUM_STEPS)]
    rows = [form.row(n, t, *xy[i, n]) for i, t in enumerate(times) for n in range(NUM_NODES)]
    places = [(0, 0), (-(2**30), -(2**30)), (1e9, 1e9), (7.1, 45.1), (-9999, -9999)]
    strays = [form.row(9, times[-1], *place) for place in places]
    strays += [form.row(9, t, *xy[0, 0]) for t in (0, 45_355.4, 315_964_800, 4e9)]
    if form.name == "a.csv":
        strays += [f'9,{times[0]},"1,5",2,', *(rows[-1] + word for word in OTHER_FORMATS)]
    comment = "<!-- {} -->" if form.tail else "# {}"
    return rows, strays + [comment.format(word) for word in OTHER_FORMATS]


def read(load: Load, form: Form, rows: list[str]) -> Trace:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* is left out")
        return load(form.name, "\n".join([form.head, *rows, form.tail]))


def spacing_m(trace: Trace, nodes: list[str]) -> np.ndarray:
    """Each node's offset from one point, since the origin of degrees follows the median."""
    position_m = trace.positions(np.arange(0, NUM_STEPS - 1, 0.5), nodes)
    return position_m - position_m[0, 0]


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("seed", range(3))
def test_a_stray_row_changes_no_other(load: Load, name: str, seed: int) -> None:
    form, rng = FORMS[name], np.random.default_rng(seed)
    rows, strays = draw_rows(form, rng)
    clean = read(load, form, rows)
    nodes = [node for node in clean.ids if node != "9" or name == "bonnmotion"]
    num_read = 0
    for stray in strays:
        # BonnMotion numbers its nodes by line, and FCD is in order of time.
        at_end = name in ("bonnmotion", "fcd")
        place = len(rows) if at_end else int(rng.choice([0, rng.integers(len(rows)), len(rows)]))
        try:
            trace = read(load, form, [*rows[:place], stray, *rows[place:]])
        except TraceError as error:
            named_lines = list(map(int, re.findall(r"line (\d+)", str(error))))
            assert form.head.count("\n") + place + 2 in named_lines, (stray, error)  # noqa: PT017
            continue
        num_read += 1
        assert trace.epoch_s == clean.epoch_s, stray
        assert (trace.origin_deg is None) == (clean.origin_deg is None), stray
        assert_allclose(spacing_m(trace, nodes), spacing_m(clean, nodes), atol=0.01, err_msg=stray)
        off_m = [each.positions(0, nodes[:1]) - each.center_m for each in (trace, clean)]
        assert_allclose(*off_m, atol=1000, err_msg=stray)
    assert num_read > len(strays) / 2


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_a_stray_row_hides_no_ambiguity(load: Load, name: str) -> None:
    form = AMBIGUOUS[name]
    rows, strays = draw_rows(form, np.random.default_rng(0))
    for stray in ["", *strays]:
        with pytest.raises(TraceError, match=rf"; pass |line {len(rows) + 2}: "):
            read(load, form, [*rows, stray])


@pytest.mark.parametrize("unset", ["0", "315964800"])
def test_rows_from_an_unset_clock_are_reported(load: Load, unset: str) -> None:
    rows = [f"b,{unset},9,9", f"a,{unset}.5,9,9", *(f"a,{POSIX_S + t},{t},0" for t in range(4))]
    with pytest.warns(UserWarning, match="a.csv: line 2: .* left out, like 1 more"):
        trace = load("a.csv", "\n".join(["id,t,x,y", *rows]))
    assert (trace.ids, trace.epoch_s, trace.end_s) == (("a",), POSIX_S, 3)


def test_a_recording_from_another_year_is_no_stray(load: Load) -> None:
    rows = [f"a,{POSIX_S + t},0,0" for t in range(50)] + [f"b,{1.6e9 + t},0,0" for t in (0, 1)]
    assert load("a.csv", "\n".join(["id,t,x,y", *rows])).epoch_s == 1.6e9


def test_one_row_does_not_turn_decimals_into_thousands(load: Load) -> None:
    with pytest.raises(TraceError, match=r"line 3: '1.234' could have decimals or thousands"):
        load("a.csv", "t;x;y\n0;1,5;0\n1;1.234;0\n2;1.250;0")


def test_a_comment_that_names_the_columns_is_not_the_header(load: Load) -> None:
    assert load("a.csv", "# t, y, x\nt,x,y\n0,3,4").positions(0).tolist() == [[3, 4]]


def test_heights_cannot_begin_halfway(load: Load) -> None:
    with pytest.raises(TraceError, match="line 2: #3D belongs above"):
        load("a.movements", "0 1 1\n#3D\n0 1 1 1 2 2 2 3 3 3 4 4")


def test_a_region_in_degrees_is_not_taken_for_a_room(load: Load) -> None:
    rows = [f"{n},{t},{7.12345 + 2 * n + t / 1e4},45.12345" for n in range(3) for t in range(3)]
    with pytest.raises(TraceError, match="could be meters or degrees"):
        load("a.csv", "\n".join(["id,t,x,y", *rows]))
