from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cflenv.traces import Trace, TraceError

Load = Callable[..., Trace]
ABSENT = [np.nan, np.nan]

START = "$node_(0) set X_ 0\n$node_(0) set Y_ 0\n"


def at(t_s: float, command: str, node: int = 0) -> str:
    return f'$ns_ at {t_s} "$node_({node}) {command}"\n'


def test_setdest_in_mid_leg_starts_from_where_the_node_is(load: Load) -> None:
    # Out of order on purpose: the clock decides, not the file.
    trace = load("a.tcl", START + at(4, "setdest 40 30 5") + at(0, "setdest 100 0 10"))
    assert_allclose(trace.positions([2, 4, 7, 10])[:, 0], [[20, 0], [40, 0], [40, 15], [40, 30]])
    assert trace.end_s == 10


def test_ns2_matches_a_stepped_simulation(load: Load) -> None:
    rng = np.random.default_rng(1)
    orders = {int(t): rng.uniform([0, 0, 1], [50, 50, 9]) for t in rng.choice(100, 25, False)}
    text = "".join(at(t, "setdest {} {} {}".format(*order)) for t, order in orders.items())

    here, order, expected = np.zeros(2), np.zeros(3), []
    for t in range(max(orders)):
        expected.append(here)
        order = orders.get(t, order)
        to_go = order[:2] - here
        here = here + to_go * min(1, order[2] / max(np.hypot(*to_go), 1e-12))
    found = load("a.tcl", START + text).positions(np.arange(len(expected)))
    assert_allclose(found[:, 0], expected, atol=1e-6)


def test_zero_speed_stops_and_a_timed_set_jumps(load: Load) -> None:
    text = at(0, "setdest 100 0 10") + at(2, "setdest 100 0 0") + at(5, "set Y_ 70")
    assert_allclose(load("a.tcl", START + text).positions([4.9, 5])[:, 0], [[20, 0], [20, 70]])


def test_comments_heights_and_the_routing_oracle_are_ignored(load: Load) -> None:
    noise = "$node_(0) set Z_ 9\n$god_ set-dist 0 1 2\n" + '$ns_ at 1 "$god_ set-dist 0 1 1"\n'
    text = START + noise + "# " + at(1, "setdest 9 9 9") + at(0, "setdest 8 0 2")
    assert load("scen-1-test", text).positions(3).tolist() == [[6, 0]]


@pytest.mark.parametrize(
    ("trim_idle", "expected"),
    [(False, [[5, 5], [5, 6], [5, 7]]), (True, [ABSENT, [5, 6], ABSENT])],
)
def test_a_late_node_waits_unless_trimmed(
    load: Load, trim_idle: bool, expected: list[list[float]]
) -> None:
    late = "$node_(1) set X_ 5\n$node_(1) set Y_ 5\n" + at(4, "setdest 5 7 1", node=1)
    trace = load("a.tcl", START + at(0, "setdest 10 0 1") + late, trim_idle=trim_idle)
    assert_allclose(trace.positions([0, 5, 10])[:, 1], expected)


def test_ns2_and_bonnmotion_agree_on_one_movement(load: Load) -> None:
    ns2 = load("a.ns_movements", START + at(2, "setdest 30 40 5") + at(15, "setdest 30 0 8"))
    bonnmotion = load("a.movements", "0 0 0 2 0 0 12 30 40 15 30 40 20 30 0")
    times_s = np.linspace(0, 20, 81)
    assert_allclose(ns2.positions(times_s), bonnmotion.positions(times_s), equal_nan=False)


def test_bonnmotion_heights_are_dropped(load: Load) -> None:
    trace = load("a.movements", "#3D\n0 0 0 9 2 4 6 9 4 4 6 9\n")
    assert trace.positions(1).tolist() == [[2, 3]]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.tcl", START + "exec ls\n", "line 3: 'exec ls' is neither"),
        ("a.tcl", START + at(1, "setdest 1 1 -2"), "line 3: speed is negative"),
        ("a.tcl", START + at(-1, "setdest 1 1 2"), "line 3: time is negative"),
        ("a.tcl", START + at(1, "setdest 1 1 1e-300"), "line 3: .* never arrives"),
        ("a.tcl", START + at(1, "setdest 1,5 1 2"), "line 3: x is '1,5', not a number"),
        ("a.tcl", START + at(1, "setdest 1 1 2", node=4), "line 3: node '4' moves before"),
        ("a.tcl", START + "$node_(1) set X_ 1", "line 3: node '1' needs both"),
        ("a.movements", "0 1 1\n0 1 1 0", "line 2: 4 numbers .* #3D"),
        ("a.movements", "5 1 1 4 1 1", "line 1: time goes back"),
        ("a.movements", "0 1 nan", "line 1: y is 'nan'"),
    ],
)
def test_errors_name_the_line(load: Load, name: str, text: str, message: str) -> None:
    with pytest.raises(TraceError, match=f"{name}: {message}"):
        load(name, text)
