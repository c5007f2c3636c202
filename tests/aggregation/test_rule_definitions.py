"""Each rule against a plain statement of its definition, one device at a time."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.linalg import norm
from rule_bench import BYZFL, built_in, random_inbox, run_rule

from cflenv import aggregate
from cflenv.aggregation import Rule

pytestmark = pytest.mark.usefixtures("both_forms")


def loss(model):
    return ((model - 1) ** 2).sum()


def with_own(own, others):
    return np.mean([own, *others], 0)


def middle(got, b):
    return np.sort(got, 0)[b : len(got) - b]


def krum_scores(points, b):
    count = max(len(points) - b - 2, 1)
    return [sum(sorted(norm(p - q) ** 2 for q in points)[1 : 1 + count]) for p in points]


def multi_krum(own, got, b):
    points = np.array([own, *got])
    return points[np.argsort(krum_scores(points, b), kind="stable")[: len(points) - b]].mean(0)


def bulyan(own, got, b):
    left, picked = [own, *got], []
    while len(left) > 2 * b:
        # The scores of two points that are each other's nearest differ only by rounding.
        picked.append(left.pop(np.argmin(np.round(krum_scores(left, b), 9))))
    columns = [sorted(c, key=lambda v, c=c: abs(v - np.median(c))) for c in np.transpose(picked)]
    return np.array(columns)[:, : len(picked) - 2 * b].mean(1)


def ios(own, got, b):
    left = list(got)
    for _ in range(b):
        left.pop(np.argmax([norm(x - with_own(own, left)) for x in left]))
    return with_own(own, left)


def clipped(own, got, radius):
    return with_own(own, [own + (x - own) * min(1, radius / norm(x - own)) for x in got])


def nearest(own, got, count):
    return sorted(got, key=lambda x: norm(x - own))[:count]


def clipped_gossip(own, got, b):
    spread = sum(norm(x - own) ** 2 for x in nearest(own, got, len(got) - b))
    return clipped(own, got, np.sqrt(spread / b) if b else np.inf)


def cs_plus(own, got, b):
    return clipped(own, got, norm(nearest(own, got, len(got) - 2 * b)[-1] - own))


def zeno(own, got, b):
    scored = sorted(got, key=lambda x: loss(own) - loss(x) - 0.01 * norm(x - own) ** 2)
    return with_own(own, scored[b:])


def zeno_plus_plus(own, got, b):
    start = update = own / 2
    rescaled = [(x - start) * norm(update) / norm(x - start) for x in got]
    return start + with_own(update, [g for g in rescaled if g @ update >= 0])


def ubar(own, got, b):
    near = nearest(own, got, max(len(got) // 2, 1))
    kept = [x for x in near if loss(x) <= loss(own)] or [min(near, key=loss)]
    return (own + np.mean(kept, 0)) / 2


# Each kind's least number of received messages for a b, and its result.
DEFINITIONS = {
    "mean": (lambda b: 0, lambda own, got, b: with_own(own, got)),
    "trimmed_mean": (lambda b: 2 * b + 1, lambda own, got, b: with_own(own, middle(got, b))),
    "weighted_screening": (
        lambda b: 2 * b + 1,
        lambda own, got, b: own / 2 + middle(got, b).sum(0) / 2 / (len(got) - 2 * b),
    ),
    "byrdie": (
        lambda b: 2 * b + 1,
        lambda own, got, b: np.where(np.arange(len(own)) % 2, with_own(own, middle(got, b)), own),
    ),
    "median": (lambda b: 2 * b, lambda own, got, b: np.median([own, *got], 0)),
    "tv_norm": (lambda b: 0, lambda own, got, b: own - 0.003 * np.sign(own - got).sum(0)),
    "krum": (
        lambda b: 2 * b + 2,
        lambda own, got, b: [own, *got][np.argmin(np.round(krum_scores([own, *got], b), 9))],
    ),
    "multi_krum": (lambda b: 2 * b + 2, multi_krum),
    "bulyan": (lambda b: 4 * b + 2, bulyan),
    "ios": (lambda b: 2 * b, ios),
    "nearest_neighbor_averaging": (
        lambda b: b + 1,
        lambda own, got, b: with_own(own, nearest(own, got, len(got) - b)),
    ),
    "clipped_gossip": (lambda b: b + 1, clipped_gossip),
    "cs_plus": (lambda b: 2 * b + 1, cs_plus),
    "balance": (
        lambda b: 0,
        lambda own, got, b: with_own(own, [x for x in got if norm(x - own) <= norm(own)]),
    ),
    "zeno": (lambda b: b + 1, zeno),
    "zeno_plus_plus": (lambda b: 0, zeno_plus_plus),
    "ubar": (lambda b: 0, ubar),
    "basil": (lambda b: b + 1, lambda own, got, b: min(got, key=loss)),
}


def devices(table, seed, **shape):
    """Each device's own vector, what it got, its result and whether it fell back."""
    own, inbox = random_inbox(seed, **shape)
    outcome = run_rule(table, own, inbox)
    for index in np.ndindex(own.shape[:2]):
        got = inbox.pool[index[0], inbox.row[index][inbox.valid[index]]]
        yield own[index].numpy(), got.numpy(), outcome.model[index].numpy(), outcome.fallback[index]


def test_no_rule_is_left_out():
    elsewhere = {"geometric_median", "median_of_means", "oracle", "guarded", "learned"}
    assert set(built_in(Rule)) == {*DEFINITIONS, *elsewhere, "centerpoint", "block_centerpoint"}


@pytest.mark.parametrize("kind", DEFINITIONS)
@settings(max_examples=6)
@given(seed=st.integers(0, 10**6), b=st.integers(0, 2))
def test_rule_follows_its_definition(kind, seed, b):
    needs, definition = DEFINITIONS[kind]
    for own, got, model, fallback in devices(
        {"kind": kind, "max_byzantine": b}, seed, num_slots=11
    ):
        assert fallback == (0 < len(got) < needs(b))
        expected = definition(own, got, b) if len(got) >= max(needs(b), 1) else own
        np.testing.assert_allclose(model, expected, atol=1e-9)


@pytest.mark.parametrize("kind", [kind for kind, (needs, _) in DEFINITIONS.items() if needs(1)])
def test_lower_b_uses_the_largest_b_that_fits(kind):
    needs, definition = DEFINITIONS[kind]
    table = {"kind": kind, "max_byzantine": 2, "too_few": "lower_b"}
    for own, got, model, fallback in devices(table, seed=1):
        assert fallback == (0 < len(got) < needs(2))
        if len(got):
            b = max([b for b in range(3) if needs(b) <= len(got)], default=0)
            np.testing.assert_allclose(model, definition(own, got, b), atol=1e-9)


@pytest.mark.parametrize("kind", ["geometric_median", "median_of_means"])
def test_geometric_medians_balance_the_unit_vectors_to_their_points(kind):
    for own, got, model, _ in devices({"kind": kind, "num_steps": 3000}, seed=2):
        points = np.array([own, *got])
        if len(got) < 2:
            np.testing.assert_array_equal(model, own)
            continue
        if kind == "median_of_means":
            points = np.array([points[group::3].mean(0) for group in range(3)])
        gaps = norm(points - model, axis=1)
        apart = gaps > 1e-4
        pull = norm(((points - model)[apart] / gaps[apart, None]).sum(0))
        assert pull <= (~apart).sum() + 1e-3


def test_oracle_averages_the_honest_senders():
    own, inbox = random_inbox(3)
    expected = run_rule({"kind": "mean"}, own, inbox.only(inbox.sender < 8)).model
    torch.testing.assert_close(run_rule({"kind": "oracle"}, own, inbox).model, expected)


def test_balance_tightens_over_the_episode():
    # In round 3 of 10, with κ = 2, the radius is exp(−0.6) of its first value.
    own, inbox = random_inbox(4)
    late = run_rule({"kind": "balance", "gamma": 2.5, "kappa": 2}, own, inbox)
    same = run_rule({"kind": "balance", "gamma": 2.5 * np.exp(-0.6)}, own, inbox)
    assert 0 < late.verdict.sum() < inbox.valid.sum()
    assert torch.equal(late.verdict, same.verdict)


def nnm(points, b):
    count = max(len(points) - b, 1)
    return np.array([np.mean(nearest(point, points, count), 0) for point in points])


def arc(points, b):
    offsets, n = points - points[0], len(points)
    b = min(b, n / 2)
    radius = sorted(norm(offsets, axis=1))[n - int(2 * b * (n - b) / n) - 1]
    return points[0] + [x * radius / norm(x) if norm(x) > radius else x for x in offsets]


@pytest.mark.parametrize("steps", [[nnm], [arc], [nnm, arc]], ids=["nnm", "arc", "both"])
@pytest.mark.parametrize("b", [1, 2])
def test_steps_come_before_the_rule(steps, b):
    table = {"kind": "median", "max_byzantine": b, "before": [step.__name__ for step in steps]}
    for own, got, model, _ in devices(table, seed=5):
        points = np.array([own, *got])
        for step in steps:
            points = step(points, b)
        expected = np.median(points, 0) if len(got) >= 2 * b else own
        np.testing.assert_allclose(model, expected, atol=1e-9)


def test_buckets_are_a_shuffled_partition():
    def shares(seed):
        return aggregate(
            "mean", np.zeros(7), np.eye(7), before=["bucketing"], bucket_size=3, seed=seed
        )

    # The own vector and three buckets, of three, three and one.
    np.testing.assert_allclose(np.sort(shares(0)), [1 / 12] * 6 + [1 / 4])
    assert len({shares(seed).argmax() for seed in range(12)}) > 3


@pytest.mark.parametrize(
    ("name", "kind", "settings"),
    [
        ("mean", "mean", {}),
        ("median", "median", {}),
        ("trimmed", "weighted_screening", {"self_weight": 0}),
        # ByzFL sums over n − f − 1 others, so its numbers are for f = b + 1.
        ("krum", "krum", {}),
        ("multi_krum", "multi_krum", {"max_selected": 6}),
        ("geometric_median", "geometric_median", {"num_steps": 300}),
        ("monna", "nearest_neighbor_averaging", {}),
        ("centered_clipping", "clipped_gossip", {"radius": 1.5}),
        ("nnm_median", "median", {"before": ["nnm"]}),
        ("arc_mean", "mean", {"before": ["arc"]}),
    ],
)
def test_rule_agrees_with_byzfl(name, kind, settings):
    own, *received = BYZFL["inputs"]
    result = aggregate(kind, own, received, max_byzantine=2, **settings)
    np.testing.assert_allclose(result, BYZFL[name], atol=1e-6)
