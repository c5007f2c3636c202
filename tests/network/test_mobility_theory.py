import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from network_helpers import random_for
from scipy import integrate, special, stats

from cflenv.network.mobility import GaussMarkov, RandomWaypoint, Static
from cflenv.network.population import Network
from cflenv.network.streets import Manhattan

NUM_NETWORKS = 10
NETWORK = Network(num_honest=1000, num_byzantine=0, radius_m=100)
KS_LIMIT = 1.95 / math.sqrt(NUM_NETWORKS * 1000)


def follow(mobility, num_rounds, network=NETWORK, num_networks=NUM_NETWORKS):
    motions = [mobility.start(network, random_for(num_networks))]
    for round in range(1, num_rounds + 1):
        motions.append(mobility.move(motions[-1], network, random_for(num_networks, round)))
    return motions


def assert_follows(name, sample, cdf):
    distance = stats.kstest(sample.flatten(), cdf).statistic
    print(f"{name}: KS {distance:.4f}")
    assert distance < KS_LIMIT


def waypoint_radius_cdf(radius):
    """In the unit disc the density is ∝ (1 − r²) · E(r²), with the elliptic integral E."""
    grid = np.linspace(0, 1, 1001)
    mass = integrate.cumulative_trapezoid(grid * (1 - grid**2) * special.ellipe(grid**2), initial=0)
    return np.interp(radius, grid, mass / mass[-1])


def test_random_waypoint_starts_and_stays_stationary():
    network = NETWORK.model_copy(update={"round_s": 0.25})
    motions = follow(RandomWaypoint(), 240, network)
    for motion in (motions[0], motions[20], motions[-1]):
        assert_follows("radius", motion.position_m.norm(dim=-1) / 100, waypoint_radius_cdf)
        assert_follows("speed", motion.plan[1], stats.loguniform(1, 10).cdf)
    stride_m = (motions[1].position_m - motions[0].position_m).norm(dim=-1)
    assert stride_m.mean().item() / 0.25 == pytest.approx(9 / math.log(10), rel=0.03)


def test_gauss_markov_keeps_uniform_positions_and_rayleigh_speeds():
    motions = follow(GaussMarkov(mean_speed_mps=15, memory_s=10), 60)
    speeds = stats.rayleigh(scale=15 / math.sqrt(math.pi / 2))
    for motion in (motions[0], motions[-1]):
        assert_follows("radius", motion.position_m.norm(dim=-1) / 100, np.square)
        assert_follows("speed", motion.plan.norm(dim=-1), speeds.cdf)


def test_gauss_markov_forgets_its_velocity_at_the_set_rate():
    open_field = NETWORK.model_copy(update={"radius_m": 1e4})
    path_m = torch.stack([each.position_m for each in follow(GaussMarkov(), 21, open_field)])
    velocity = path_m.diff(dim=0).flatten(1)
    assert torch.corrcoef(velocity[[0, 20]])[0, 1].item() == pytest.approx(math.exp(-1), abs=0.03)


def test_manhattan_keeps_to_the_streets_and_fills_them_evenly():
    mobility = Manhattan(block_m=44, turn_probability=0.2, min_speed_mps=10, max_speed_mps=60)
    *_, before, last = follow(mobility, 40)
    blocks = last.position_m / 44 + 2
    on_street = (blocks - blocks.round()).abs() < 1e-5
    assert on_street.any(-1).all()
    # Half of the devices are on five streets along y, and half are spread evenly along x.
    assert_follows("along", torch.where(on_street[..., 0], *blocks.unbind(-1)[::-1]) / 4, "uniform")
    street = torch.where(on_street[..., 0], *blocks.unbind(-1)).round().long()
    assert stats.chisquare(street.flatten().bincount()).pvalue > 1e-3
    # Below a block a round, no device can double back.
    slow = last.plan.speed_mps < 44
    driven_m = (last.position_m - before.position_m).abs().sum(-1)
    torch.testing.assert_close(driven_m[slow], last.plan.speed_mps[slow], atol=1e-3, rtol=0)
    assert_follows("speed", last.plan.speed_mps, stats.uniform(10, 50).cdf)


def test_manhattan_turns_with_the_set_probability():
    town = NETWORK.model_copy(update={"radius_m": 1e4})
    mobility = Manhattan(block_m=10, turn_probability=0.3, min_speed_mps=10, max_speed_mps=10)
    first, second = (each.plan.heading for each in follow(mobility, 1, town))
    turn = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    shares = (turn.flatten() + 1).bincount() / turn.numel()
    assert shares.tolist() == pytest.approx([0.15, 0.7, 0.15], abs=0.02)


def test_static_devices_are_uniform_or_where_they_were_put():
    first, last = follow(Static(), 1)
    assert torch.equal(first.position_m, last.position_m)
    assert_follows("radius", last.position_m.norm(dim=-1) / 100, np.square)
    points = ((0.0, 1.0), (2.0, 3.0), (4.0, 5.0))
    (placed,) = follow(Static(positions_m=points), 0, Network(num_honest=2, num_byzantine=1))
    assert all(sorted(map(tuple, each)) == list(points) for each in placed.position_m.tolist())
    assert len(placed.position_m[:, 2].unique(dim=0)) > 1
    with pytest.raises(ValueError, match="3 points for 1000 devices"):
        follow(Static(positions_m=points), 0)


@given(
    st.sampled_from([RandomWaypoint(), GaussMarkov(), GaussMarkov(mean_speed_mps=1e4)]),
    st.sampled_from([0.0, 0.01, 3.0, 1e3, 1e7]),
    st.floats(1e-3, 1e3),
)
def test_devices_never_leave_the_disc(mobility, radius_m, round_s):
    network = Network(radius_m=radius_m, round_s=round_s)
    for motion in follow(mobility, 5, network, 2):
        assert (motion.position_m.norm(dim=-1) <= radius_m * 1.0001 + 1e-4).all()


def test_a_street_grid_too_fine_to_drive_is_refused():
    with pytest.raises(ValueError, match=r"10,000 crossings.*block_m"):
        follow(Manhattan(block_m=0.001), 0)
