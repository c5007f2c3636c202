from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize

import cflenv
from cflenv.aggregation import centerpoint
from cflenv.aggregation.geometry import centerpoints
from cflenv.common.types import Inbox

SHAPES = ["normal", "lattice", "repeated", "line", "plane", "sliver", "stretched", "scattered"]


def cloud(shape, num_points, size, generator):
    points = generator.normal(size=(num_points, size))
    if shape == "lattice":
        points = generator.integers(-1, 2, points.shape)
    elif shape == "repeated":
        points = points[generator.integers(min(3, num_points), size=num_points)]
    elif shape in ("line", "plane", "sliver"):
        rank = 2 if shape == "plane" else 1
        steps = generator.integers(-9, 10, (num_points, rank))
        flat = steps @ generator.integers(-3, 4, (rank, size))
        points = flat + (shape == "sliver") * points * 10.0 ** generator.integers(-7, -2)
    elif shape == "stretched":
        points = points * 10.0 ** generator.integers(-15, 15, size)
    elif shape == "scattered":
        points = points * 10.0 ** generator.integers(-15, 15, (num_points, 1))
    return points.astype(np.float32)


def inbox_of(clouds):
    """One device per cloud."""
    clouds = torch.as_tensor(clouds)
    row = torch.arange(clouds.shape[1]).expand(len(clouds), 1, -1)
    return Inbox(clouds, row, row, torch.zeros_like(row), torch.ones_like(row, dtype=torch.bool))


def center_of(points):
    own = torch.full((1, 1, points.shape[1]), torch.nan)
    return centerpoints(own, inbox_of(points[None]), points.shape[1])[0, 0].numpy()


def distance_to_hull(point, corners):
    """By a linear program, as the largest coordinate's gap in units of the corners' magnitude."""
    unit = np.maximum(np.abs(corners).max(0).astype(float), 1e-300)
    point, corners = point / unit, corners / unit
    gap = -np.ones((len(point), 1))
    result = linprog(
        [*np.zeros(len(corners)), 1],
        A_ub=np.block([[corners.T, gap], [-corners.T, gap]]),
        b_ub=np.concatenate([point, -point]),
        A_eq=[[*np.ones(len(corners)), 0]],
        b_eq=[1],
    )
    return result.fun


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("num_points", "size"), [(4, 1), (2, 2), (4, 2), (7, 2), (5, 3), (9, 3)])
def test_it_lies_in_the_hull_of_every_large_subset(shape, num_points, size):
    points = cloud(shape, num_points, size, np.random.default_rng([num_points, size]))
    center, depth = center_of(points), -(-num_points // (size + 1))
    for subset in combinations(points, num_points - depth + 1):
        assert distance_to_hull(center, np.array(subset)) < 1e-6


@given(
    st.sampled_from(SHAPES),
    st.integers(1, 3),
    st.integers(1, 3),
    st.integers(0, 2),
    st.sampled_from([1e-30, 1.0, 30.0, 1e9, 1e17, 1e38, np.inf, np.nan]),
    st.integers(0, 2**32),
)
def test_attackers_cannot_pull_it_out_of_the_honest_hull(shape, size, b, spare, strength, seed):
    generator = np.random.default_rng(seed)
    honest = cloud(shape, size * b + 1 + spare, size, generator)
    hostile = (generator.uniform(-1, 1, (b, size)) * strength).astype(np.float32)
    center = center_of(generator.permutation(np.concatenate([honest, hostile])))
    assert distance_to_hull(center, honest) < 1e-6


@pytest.mark.parametrize(("num_points", "size"), [(6, 2), (8, 3)])
def test_it_is_the_centerpoint_nearest_to_the_median(num_points, size):
    """Against a program that writes the point as a mixture of each subset."""
    generator = np.random.default_rng(0)
    num_moved = 0
    for _ in range(6):
        points = cloud("normal", num_points, size, generator) @ cloud(
            "normal", size, size, generator
        )
        ordered, median = np.sort(points, 0), np.median(points, 0)
        scaled = (points - median).astype(float) / (unit := ordered[-2] - ordered[1])
        subsets = np.array(list(combinations(scaled, num_points - 1)))

        def mismatch(unknowns, subsets=subsets):
            shares = unknowns[size:].reshape(subsets.shape[:2])
            mixed = np.einsum("sp,spd->sd", shares, subsets)
            return np.concatenate([(mixed - unknowns[:size]).ravel(), shares.sum(1) - 1])

        num_shares = num_points * (num_points - 1)
        best = minimize(
            lambda unknowns: unknowns[:size] @ unknowns[:size],
            np.full(size + num_shares, 0.1),
            bounds=[(None, None)] * size + [(0, 1)] * num_shares,
            constraints={"type": "eq", "fun": mismatch},
            tol=1e-12,
        )
        num_moved += best.fun > 1e-4
        np.testing.assert_allclose(center_of(points), median + unit * best.x[:size], atol=1e-4)
    assert num_moved


@pytest.mark.parametrize("size", [1, 2, 3])
def test_the_kernel_agrees_with_the_torch_form(size):
    generator = np.random.default_rng(size)
    clouds = [np.hstack([cloud(shape, 9, 3, generator) for shape in SHAPES]) for _ in range(12)]
    inbox = inbox_of(np.stack(clouds)[..., 1:])
    inbox = inbox.only(
        torch.tensor(generator.random((12, 1, 9)) < np.linspace(0, 1, 12)[:, None, None])
    )
    inbox.pool[~inbox.valid[:, 0]] = torch.nan
    own = torch.full((12, 1, 23), 1e30)
    compiled = centerpoints(own, inbox, size)
    reference = centerpoints(own.clone().requires_grad_(), inbox, size)
    assert ((compiled == own) == ~inbox.valid.any(-1, keepdim=True)).all()
    assert ((compiled - reference).abs() <= 1e-5 * inbox.messages().abs().amax(2)).all()


def test_the_centerpoint_of_a_convex_quadrilateral_is_where_its_diagonals_cross():
    corners = torch.tensor([[0.0, 0], [4, 0], [10, 10], [0, 4]])
    model = cflenv.aggregate("centerpoint", torch.tensor([6.0, -2]), corners, self_weight=0.25)
    assert model.tolist() == pytest.approx([3, 1])


def test_the_order_of_the_neighbors_does_not_matter():
    generator = np.random.default_rng(0)
    points = cloud("normal", 11, 3, generator)
    np.testing.assert_allclose(
        center_of(points), center_of(generator.permutation(points)), atol=1e-6
    )


@pytest.mark.parametrize("block_size", [2, 3])
def test_each_block_lies_in_the_honest_hull_of_that_block(block_size):
    generator = np.random.default_rng(1)
    honest = cloud("normal", block_size + 1, 31, generator)
    received = torch.tensor(np.concatenate([honest, honest[:1] + 50]))
    model = cflenv.aggregate(
        "block_centerpoint", torch.zeros(31), received, block_size=block_size, self_weight=0
    ).numpy()
    for begin in range(0, 31, block_size):
        block = slice(begin, begin + block_size)
        assert distance_to_hull(model[block], honest[:, block]) < 1e-6
    assert distance_to_hull(model, honest) > 0.01


@pytest.mark.parametrize(("kind", "enough"), [("centerpoint", 9), ("block_centerpoint", 7)])
def test_one_neighbor_too_few_keeps_the_model(kind, enough):
    own = torch.zeros(3)
    for count in (0, enough - 1, enough):
        model = cflenv.aggregate(kind, own, torch.ones(count, 3), max_byzantine=2)
        assert model.tolist() == [0.5 * (count == enough)] * 3


def test_a_neural_network_is_refused_with_the_reason():
    scenario = cflenv.load_scenario("small", {"aggregation": centerpoint.Centerpoint()})
    with pytest.raises(ValueError, match=r"6646 for one attacker.*block_centerpoint"):
        cflenv.batched_env(scenario)
    with pytest.raises(ValueError, match="up to 3 values, got 4"):
        cflenv.aggregate("centerpoint", torch.zeros(4), torch.zeros(9, 4))


def test_too_many_neighbors_are_refused():
    with pytest.raises(ValueError, match="at most 64 neighbors, got 65"):
        cflenv.aggregate("centerpoint", torch.zeros(3), torch.zeros(65, 3))
