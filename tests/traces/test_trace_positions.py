from collections.abc import Callable

import numpy as np
import pytest
from numpy.testing import assert_allclose

from cflenv.traces import Trace

Load = Callable[..., Trace]
ABSENT = [np.nan, np.nan]

TWO_NODES = "0 0 0 10 100 0\n5 7 7 6 8 9\n"


def test_positions_match_numpy_interpolation(load: Load) -> None:
    rng = np.random.default_rng(0)
    paths = [rng.uniform(0, 100, (rng.integers(2, 9), 3)) for _ in range(30)]
    for path in paths:
        path[:, 0].sort()
    trace = load("a.movements", "\n".join(" ".join(map(str, path.flat)) for path in paths))

    times_s = rng.uniform(-10, 110, 200)
    expected = [
        [np.interp(times_s, path[:, 0], path[:, axis], np.nan, np.nan) for axis in (1, 2)]
        for path in paths
    ]
    assert trace.ids == tuple(map(str, range(30)))
    assert_allclose(trace.positions(times_s), np.transpose(expected, (2, 0, 1)), atol=1e-5)
    assert_allclose(trace.first_s, [path[0, 0] for path in paths], atol=1e-9)
    assert_allclose(trace.last_s, [path[-1, 0] for path in paths], atol=1e-9)


def test_a_subset_is_chosen_by_index_or_by_id(load: Load) -> None:
    trace = load("a.movements", TWO_NODES)
    assert trace.positions(5, [1, 0]).tolist() == [[7, 7], [50, 0]]
    assert trace.positions([5, 6], ["1"]).tolist() == [[[7, 7]], [[8, 9]]]
    assert trace.positions(5, []).shape == (0, 2)
    assert (trace.start_s, trace.end_s, trace.bounds_m.tolist()) == (0, 10, [[0, 0], [100, 9]])


def test_locate_gives_each_network_its_own_time_and_nodes(load: Load) -> None:
    found = load("a.movements", TWO_NODES).locate([[1], [6]], [[0, 1], [1, 0]])
    assert_allclose(found, [[[10, 0], ABSENT], [[8, 9], [60, 0]]])


def test_rounding_in_the_callers_clock_does_not_lose_the_last_sample(load: Load) -> None:
    assert load("a.movements", "0 0 0 0.3 3 0").positions(3 * 0.1).tolist() == [[3, 0]]


def test_a_lone_sample_is_present_for_an_instant(load: Load) -> None:
    found = load("a.movements", "2 5 6").positions([1, 2, 3])
    assert_allclose(found[:, 0], [ABSENT, [5, 6], ABSENT])


@pytest.mark.parametrize(
    ("t_s", "nodes"), [(np.nan, None), (0, [2]), (0, [-1]), (0, ["car"]), (0, [True]), (0, [0.5])]
)
def test_bad_queries_are_refused(load: Load, t_s: float, nodes: list[object] | None) -> None:
    trace = load("a.movements", TWO_NODES)
    with pytest.raises(ValueError, match=r"finite|node"):
        trace.positions(t_s, np.array(nodes) if nodes else None)
