"""The real attacks, and how they are measured."""

from dataclasses import replace
from itertools import permutations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from privacy_helpers import OPEN, last_case, played
from scenarios import tiny

import cflenv
from cflenv.common.tensors import map_tree
from cflenv.common.types import Batch
from cflenv.learning.sources import read_dataset
from cflenv.privacy.dlg import choose_attacks, mount, strongest
from cflenv.privacy.quality import judge
from cflenv.scenario import ScenarioError

ONE = {"learner.batch_size": 1, "model.hidden": [16], "num_rounds": 2}


def measure(kind, setup, case, **settings):
    (attack,) = choose_attacks(setup, [kind], **settings)
    return mount(setup, attack, case)[1]


@pytest.mark.parametrize("learner", ["sgd", "bayes"])
def test_positive_control(learner):
    setup, case = last_case(ONE | {"learner.kind": learner})
    analytic = measure("analytic", setup, case)
    assert analytic["psnr_db"].median() > 40
    assert analytic["labels"].tolist() == [1] * 4
    assert measure("factorization", setup, case, iterations=150)["psnr_db"].median() > 30


@pytest.mark.parametrize("kind", ["dlg", "idlg", "inverting_gradients", "sme"])
def test_gradient_matching_recovers_one_image(kind):
    setup, case = last_case(ONE | {"learner.kind": "sgd"})
    measures = measure(kind, setup, case, iterations=120, restarts=2)
    assert measures["psnr_db"].median() > 30
    assert measures["labels"].mean() == 1


@pytest.mark.parametrize("kind", ["analytic", "factorization"])
def test_standardized_images_leak_as_plain_ones_do(kind):
    digits = read_dataset("digits")
    images, labels = (digits.x_train[:600] / 255 - 0.13) / 0.31, digits.y_train[:600]
    data = {"data.source": cflenv.Dataset(images, labels, images, labels), "num_rounds": 1}
    setup, case = last_case(ONE | data | {"learner.kind": "sgd"})
    assert measure(kind, setup, case)["leakage"].median() > 0.9


def test_another_devices_update_shows_far_less():
    setup, case = last_case(ONE | {"learner.kind": "sgd"})
    swapped = replace(case, truth=map_tree(lambda values: values.roll(1, 0), case.truth))
    assert measure("analytic", setup, swapped)["leakage"].mean() < 0.15


def test_precisions_give_away_a_batch_that_the_means_do_not():
    setup, case = last_case(ONE | {"learner.batch_size": 4, "data.downsample": 2})
    means_only = replace(setup, first_layer=replace(setup.first_layer, precisions=None))
    leakage = [measure("factorization", each, case)["leakage"] for each in (setup, means_only)]
    assert leakage[0].median() > 0.9 > leakage[1].median() + 0.1


@pytest.mark.parametrize(
    "overrides",
    [
        {"learner.kind": "sgd", "learner.local_steps": 3, "learner.learning_rate": 0.05},
        {"learner.kind": "meta", "learner.beta": 10.0, "learner.hessian": True},
        {"learner.kind": "sgd", "model.kind": "cnn", "model.hidden": None},
    ],
)
def test_sme_beats_the_blind_guess_on_other_learners_and_models(overrides):
    settings = {key: value for key, value in (ONE | overrides).items() if value is not None}
    setup, case = last_case(settings | {"data.downsample": 2})
    assert measure("sme", setup, case, iterations=150)["leakage"].mean() > 0.25


def test_restarts_are_chosen_by_the_objective_and_links_do_not_interact():
    setup, case = last_case(ONE | {"learner.batch_size": 2})
    (once,), (thrice,) = (choose_attacks(setup, ["dlg"], iterations=8, restarts=n) for n in (1, 3))
    seen = case.intercept
    tries = [once(setup, replace(seen, key=seen.key + n), 2).cost for n in range(3)]
    assert not tries[0].allclose(tries[1])
    assert thrice(setup, seen, 2).cost.allclose(torch.stack(tries).amin(0), rtol=1e-3)
    alone = once(setup, map_tree(lambda values: values[2:3], seen), 2)
    assert alone.cost.allclose(tries[0][2], rtol=1e-3)


def test_a_diverged_attack_is_flagged_and_never_counts_as_privacy():
    setup, case = last_case(ONE)
    case.intercept.change[0] = torch.nan
    results = [mount(setup, attack, case)[1] for attack in choose_attacks(setup, iterations=2)]
    for measures in results:
        assert measures["diverged"].tolist() == [True, False, False, False]
        assert measures["leakage"].isnan().tolist() == [True, False, False, False]
    assert strongest([measures["leakage"] for measures in results])[0] == 1


@given(st.integers(1, 4), st.integers(0, 1000), st.floats(0, 1))
def test_tau_is_the_best_matching_capped_at_the_blind_guess(count, seed, nearness):
    generator = torch.Generator().manual_seed(seed)
    truth, noise = torch.rand(2, count, 6, generator=generator)
    guess = noise.lerp(truth, nearness).flip(0)
    labels = torch.eye(4)[None, :count]
    blind = torch.full((6,), 0.5)
    measures = judge(Batch(guess[None], labels.flip(1)), Batch(truth[None], labels), blind)

    orders = permutations(range(count))
    tau = min((guess[list(order)] - truth).norm(dim=1).mean() for order in orders)
    tau_blind = (truth - blind).norm(dim=1).mean()
    assert measures["leakage"].item() == pytest.approx(max(float(1 - tau / tau_blind), 0), abs=1e-4)
    assert measures["labels"].item() == pytest.approx(1)


def test_the_attack_inside_the_step_runs_every_nth_round_and_holds_in_between():
    privacy = {"privacy.kind": "dlg", "privacy.every": 2, "privacy.attacks": ["analytic"]}
    rounds = [step.info["leakage"] for _, step in played(OPEN | privacy)]
    assert rounds[0].mean() > 0.05
    assert torch.equal(rounds[0], rounds[1])
    assert not torch.equal(rounds[1], rounds[2])


def test_the_attack_inside_the_step_works_without_autograd_around_it():
    privacy = {"privacy.kind": "dlg", "privacy.attacks": ["factorization"], "num_rounds": 1}
    with torch.inference_mode():
        ((_, step),) = played(OPEN | ONE | privacy | {"privacy.iterations": 60})
    assert step.info["leakage"].mean() > 0.8


@pytest.mark.parametrize("kind", ["estimate", "dlg"])
def test_no_link_no_leakage(kind):
    for _, step in played({"privacy.kind": kind}, lambda _, shape: -torch.ones(shape)):
        assert not step.info["leakage"].any()


def test_impossible_attacks_are_refused():
    with pytest.raises(ScenarioError, match="did you mean 'idlg'"):
        tiny({"privacy.kind": "dlg", "privacy.attacks": ["idlgg"]})
    with pytest.raises(ValueError, match="labelled samples"):
        cflenv.batched_env(cflenv.load_scenario("odeyomi", {"privacy.kind": "dlg"})).reset()
    cnn = tiny({"model.kind": "cnn", "privacy.kind": "dlg", "privacy.attacks": ["analytic"]})
    with pytest.raises(ValueError, match="needs a first dense layer"):
        cflenv.batched_env(cnn).reset()
