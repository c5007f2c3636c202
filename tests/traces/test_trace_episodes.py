"""Traces as episodes play them."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pytest
import torch
from network_helpers import ask, light_env, random_for

from cflenv.network.population import Network
from cflenv.network.replay import Replay

Make = Callable[..., Replay]
PLACED = "".join(f"$node_({n}) set X_ 0\n$node_({n}) set Y_ {50 * n}\n" for n in range(2))


@pytest.fixture
def replay(tmp_path: Path) -> Make:
    def write(name: str, text: str, **settings: Any) -> Replay:
        (tmp_path / name).write_text(text)
        return Replay(path=tmp_path / name, **settings)

    return write


def devices(count: int, num_neighbors: int = 6) -> Network:
    return Network(num_honest=count, num_byzantine=0, num_neighbors=num_neighbors)


def standing(xs_m: Iterable[float], times_s: Iterable[float] = (0, 1000)) -> str:
    rows = (f"{node},{t},{x},0\n" for node, x in enumerate(xs_m) for t in times_s)
    return "id,t,x,y\n" + "".join(rows)


@pytest.mark.parametrize(("x_m", "num_present"), [(-(2**30), 1), (4e9, 2)])
def test_an_outlier_costs_the_others_no_precision(
    tmp_path: Path, x_m: float, num_present: int
) -> None:
    steps = "".join(
        f'<timestep time="{t}"><vehicle id="a" x="100" y="100"/>'
        f'<vehicle id="b" x="{x}" y="{y}"/></timestep>'
        for t, (x, y) in enumerate([(110, 100), (110, 100), (x_m, x_m)])
    )
    (path := tmp_path / "a.xml").write_text(f"<fcd-export>{steps}</fcd-export>")
    pair = {"network.num_honest": 2, "network.num_byzantine": 0}
    env = light_env(pair | {"mobility.kind": "trace", "mobility.path": path}, 1)
    assert sorted(env.world.motion.position_m[0].tolist()) == [[-5, 0], [5, 0]]
    for _ in range(2):
        assert env.step(ask(env)).rewards.isfinite().all()
    assert env.world.motion.present.sum() == num_present


@pytest.mark.parametrize(
    "commands",
    [
        [(0, 0, 5), (200, 1, 0.02)],
        [(0, 0, 5), (100, 1, 1), (200, 0, 1), (50_000, 1, 1)],
    ],
    ids=["slow last leg", "stray command"],
)
def test_windows_start_before_the_last_command(
    replay: Make, commands: list[tuple[float, ...]]
) -> None:
    text = "".join(f'$ns_ at {t} "$node_({n}) setdest {400 + t} 50 {v}"\n' for t, n, v in commands)
    start_s, _ = replay("a.tcl", PLACED + text).start(devices(2), random_for(100)).plan
    assert 0 <= start_s.min() < 20 < 180 < start_s.max() < 200


@pytest.mark.parametrize("stray", ["0,99999,5,5", "0,-99999,5,5", "new,99999,5,5"])
def test_a_stray_time_moves_no_window(replay: Make, stray: str) -> None:
    text = standing([0, 10, 20])
    clean = replay("a.csv", text).start(devices(3), random_for(20))
    motion = replay("b.csv", text + stray).start(devices(3), random_for(20))
    assert torch.equal(motion.plan[0], clean.plan[0])
    assert motion.present.all()


def test_windows_find_the_busy_stretches_of_a_mostly_empty_trace(replay: Make) -> None:
    rows = (
        f"{day}-{n},{day * 86_400 + t},{n},0\n" for day in (0, 9) for n in (0, 9) for t in (0, 300)
    )
    mobility = replay("a.csv", "id,t,x,y\n" + "".join(rows))
    start_s, nodes = mobility.start(devices(2), random_for(40)).plan
    assert (nodes >= 0).all()
    assert 10 < (start_s < 300).sum() < 30


@pytest.mark.parametrize(
    ("xs_m", "num_neighbors", "expected_m"),
    [
        # The nearest are 10, 10, 20, 40 and 80 m away, and the second nearest 30, 20, 30, 60, 120.
        ([0, 10, 30, 70, 150], 2, 20),
        ([0, 10, 30, 70, 150], 4, 30),
        ([0, 10, 30, 70, 1e12], 4, 30),
        # With two others, the furthest are 30, 20 and 30 m away.
        ([0, 10, 30], 6, 30),
        (range(0, 3000, 10), 6, 20),
    ],
)
def test_neighbor_distance_is_the_median(
    replay: Make, xs_m: list[float], num_neighbors: int, expected_m: float
) -> None:
    network = devices(max(len(xs_m), 5), num_neighbors)
    assert replay("a.csv", standing(xs_m)).neighbor_distance_m(network) == expected_m


def test_neighbor_distance_is_among_the_drawn_nodes(replay: Make) -> None:
    mobility = replay("a.csv", standing(range(1000)))
    assert mobility.neighbor_distance_m(devices(1000, 2)) == 1
    # Two uniform points on a unit line are 1 − √½ apart in the median.
    assert mobility.neighbor_distance_m(devices(2, 2)) == pytest.approx(293, abs=90)


def test_neighbor_distance_follows_the_window(replay: Make) -> None:
    text = "id,t,x,y\na,0,0,0\na,1000,0,0\nb,0,0,0\nb,1000,2000,0"
    early = replay("a.csv", text, start_s=0, window_s=11)
    late = Replay(path=early.path, start_s=500, window_s=11)
    assert [each.neighbor_distance_m(devices(2)) for each in (early, late)] == [10, 1010]


def test_nodes_that_never_meet_have_no_neighbor_distance(replay: Make) -> None:
    mobility = replay("a.csv", "id,t,x,y\na,0,0,0\na,10,0,0\nb,20,5,5\nb,30,5,5")
    assert mobility.neighbor_distance_m(devices(2)) is None
    assert replay("b.csv", standing([0, 10])).neighbor_distance_m(devices(1)) is None
