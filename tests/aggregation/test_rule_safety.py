"""What must hold for every rule, whatever it is sent."""

from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from rule_bench import built_in, random_inbox, run_rule

from cflenv import kernels
from cflenv.aggregation import Rule, gram, ordering
from cflenv.learning.learners import Bayes

HOSTILE = [float("nan"), float("inf"), -float("inf"), 1e38, -1e38, 1e17, 1e-30, 0.0]
every_rule = pytest.mark.parametrize("kind", built_in(Rule))
steps = st.lists(st.sampled_from(["nnm", "arc", "bucketing"]), max_size=2)


def inbox_for(kind, seed):
    return random_inbox(seed, num_values=2 if kind == "centerpoint" else 6, dtype=torch.float32)


@every_rule
@settings(max_examples=12)
@given(
    seed=st.integers(0, 10**6),
    b=st.integers(0, 9),
    before=steps,
    lower=st.booleans(),
    values=st.lists(st.sampled_from(HOSTILE), max_size=12),
    whole=st.booleans(),
)
def test_hostile_values_leave_models_finite(kind, seed, b, before, lower, values, whole):
    own, inbox = inbox_for(kind, seed)
    inbox.pool[:, : len(values), : None if whole else 1] = torch.tensor(values)[:, None]
    table = {"kind": kind, "max_byzantine": b, "before": before}
    if lower and "too_few" in Rule.kinds[kind].model_fields:
        table["too_few"] = "lower_b"
    outcome = run_rule(table, own, inbox)
    assert outcome.model.isfinite().all()
    assert ((outcome.verdict >= 0) & (outcome.verdict <= inbox.valid)).all()
    assert all(note.isfinite().all() for note in outcome.memory.values())
    assert torch.equal(outcome.model[:, 0], own[:, 0]), "a device that heard nothing must not move"


@every_rule
@pytest.mark.parametrize("before", [[], ["arc", "nnm", "bucketing"]])
def test_identical_inputs_come_back(kind, before):
    own, inbox = inbox_for(kind, 0)
    own[:] = inbox.pool[:] = own[0, 0].clone()
    torch.testing.assert_close(run_rule({"kind": kind, "before": before}, own, inbox).model, own)


@every_rule
@pytest.mark.parametrize("before", [[], ["nnm", "bucketing"]])
@pytest.mark.parametrize("value", [float("nan"), float("inf"), 7.0])
@pytest.mark.usefixtures("both_forms")
def test_a_sender_without_a_link_changes_nothing(kind, before, value):
    own, inbox = inbox_for(kind, 1)
    inbox = inbox.only(inbox.row >= 3)
    table = {"kind": kind, "before": before, "discard_malformed": False}
    clean = run_rule(table, own, inbox)
    inbox.pool[:, :3] = value
    assert torch.equal(run_rule(table, own, inbox).model, clean.model)


@every_rule
@pytest.mark.parametrize("b", [0, 1])
def test_precisions_stay_positive(kind, b):
    own, inbox = inbox_for(kind, 2)
    half = own.shape[-1] // 2
    own[..., half:] = -0.999
    inbox.pool[..., half:] = torch.tensor([-0.99999, -1.0, -5.0, -0.9999]).repeat(3)[:, None]
    outcome = run_rule({"kind": kind, "max_byzantine": b}, own, inbox, learner=Bayes())
    assert (Bayes().precision(outcome.model) > 0).all()


@pytest.mark.parametrize(
    "kind", sorted(set(built_in(Rule)) - {"mean", "oracle", "centerpoint", "block_centerpoint"})
)
@pytest.mark.parametrize("distance", [1e3, 1e9, 1e17])
def test_two_far_attackers_of_ten_cannot_drag_a_robust_rule(kind, distance):
    own, inbox = random_inbox(3, num_slots=12, dtype=torch.float32)
    inbox.pool[:, :2] = distance
    outcome = run_rule({"kind": kind, "max_byzantine": 2}, own, inbox)
    assert not outcome.fallback[:, -1].any()
    assert outcome.model[:, -1].abs().max() < 5


def test_the_control_shows_that_discarding_is_what_stops_nan():
    own, inbox = random_inbox(0)
    inbox.pool[:, 0] = torch.nan
    models = run_rule({"kind": "mean", "discard_malformed": False}, own, inbox).model
    assert torch.equal(models.isnan().any(-1), (inbox.valid & (inbox.row == 0)).any(-1))


def test_nearly_equal_models_keep_their_distances():
    own, inbox = random_inbox(0, num_values=2000, dtype=torch.float32)
    own, inbox = 100 + own / 1000, replace(inbox, pool=100 + inbox.pool / 1000)
    points = torch.cat([own[:, -1:], inbox.messages()[:, -1]], 1).double()
    squares = gram.squared_distances(gram.gram_matrix(own, inbox), gram.inputs_of(inbox))[:, -1]
    expected = (points[:, :, None] - points[:, None]).square().sum(-1)
    torch.testing.assert_close(squares, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize(("num_slots", "num_values"), [(1, 1), (8, 700), (37, 5), (130, 2)])
def test_kernels_agree_with_their_torch_forms(num_slots, num_values):
    own, inbox = random_inbox(0, num_slots, num_values)
    own, inbox = (
        own[:1, -12:],
        replace(inbox, pool=inbox.pool[:1], row=inbox.row[:1, -12:], valid=inbox.valid[:1, -12:]),
    )
    inbox = inbox.only(inbox.row != 0)
    inbox.pool[:, 0] = torch.nan
    cut = inbox.valid.sum(-1) // 3

    def results():
        products = gram.gram_matrix(own, inbox)
        return [
            products,
            gram.weiszfeld(products, gram.inputs_of(inbox), 5, 1e-6),
            ordering.trim(own, inbox, cut),
            ordering.trim(own, inbox, cut, cut % 2 == 0, around_median=True),
            ordering.step_by_signs(own, inbox, 0.1),
        ]

    compiled = results()
    with kernels.disabled():
        torch.testing.assert_close(compiled, results())
