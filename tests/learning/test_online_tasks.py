import math
from copy import copy

import numpy as np
import pytest
import torch
from scipy import ndimage

import cflenv
from cflenv.common.randomness import Random
from cflenv.common.types import Batch
from cflenv.experiments import evaluate
from cflenv.experiments.evaluation.rollout import play
from cflenv.learning.drifting import DriftingDigits, rotate
from cflenv.learning.online import Online
from cflenv.learning.partitions import Iid
from cflenv.learning.regression import Regression

CPU = torch.device("cpu")
RANDOM = Random(torch.tensor([2, 4]), torch.tensor([0, 0]))


def test_traits_stay_standard_normal_and_decorrelate_as_a_cosine():
    online = Online(drift=0.1)
    ellipses = online.draw_ellipses(RANDOM, 1000, 5)
    early, late = (online.traits(ellipses, RANDOM.round + round) for round in (3, 13))
    assert late.std().item() == pytest.approx(1, abs=0.03)
    assert (early * late).mean().item() == pytest.approx(math.cos(1), abs=0.05)


def test_regression_data_follows_equation_27():
    task = Regression(dimension=5).load(CPU)
    batch = task.draw(task.deal(Iid(), 1, RANDOM), RANDOM, "batch", 1, 20_000)
    inputs, targets = batch.inputs[0, 0].numpy(), batch.targets[0, 0, :, 0].numpy()
    fit, squared_error, *_ = np.linalg.lstsq(inputs, targets)
    np.testing.assert_allclose(fit, [1, 1, 0, 0, 0], atol=0.05)
    assert squared_error[0] / 20_000 == pytest.approx(1, abs=0.04)
    assert (inputs.min(), inputs.max()) == pytest.approx((-1, 1), abs=0.001)


def test_regret_is_equation_12_on_drifting_tasks():
    """Against gradient steps on each round's risk, and a numerical search for the best start."""
    overrides = {"data.spread": 1.5, "data.drift": 0.4, "data.ridge": 0.5, "num_rounds": 6}
    scenario = cflenv.load_scenario("odeyomi", overrides)
    models, truths = [], []
    for env, _ in play("nearest", scenario, [0]):
        world = env.world
        models.append(world.update.start[0].double())
        traits = scenario.data.traits(world.device_data.ellipses, world.random.round)[0, :8]
        truths.append(torch.tensor([1.0, 0, 0]) + 1.5 * traits.double())
    models, truths = torch.stack(models), torch.stack(truths)

    def risks(weights):
        adapted = weights - 0.4 * ((weights - truths) / 3 + 0.5 * weights)
        return (((adapted - truths) ** 2 / 3 + 0.5 * adapted**2).sum(-1) / 2 + 0.5).sum(0)

    best = torch.zeros(3).double()
    for _ in range(60):
        best = best - 0.05 * torch.func.grad(lambda start: risks(start).sum())(best)
    torch.testing.assert_close(env.test()["regret"][0], (risks(models) - risks(best)).float())


def test_a_device_draws_from_the_task_of_its_round():
    settings = Regression(spread=1, drift=0.5, noise=0)
    task = settings.load(CPU)
    device_data, random = task.deal(Iid(), 4, RANDOM), RANDOM.at_round(3)
    batch = task.draw(device_data, random, "batch", 2, 8)
    truth = torch.linalg.lstsq(batch.inputs, batch.targets).solution[..., 0]
    expected = (
        torch.tensor([1.0, 0, 0]) + settings.traits(device_data.ellipses, random.round)[:, :2]
    )
    torch.testing.assert_close(truth, expected)


def test_metrics_that_do_not_apply_are_left_out():
    linear = evaluate("nearest", cflenv.load_scenario("odeyomi", {"num_rounds": 2}), [0])
    overrides = {"num_rounds": 2, "model.kind": "mlp", "aggregation.kind": "block_centerpoint"}
    deep = evaluate("nearest", cflenv.load_scenario("odeyomi", overrides), [0])
    assert set(linear) - set(deep) == {"regret", "distance"}
    assert "accuracy" not in linear
    assert np.isfinite(deep["loss"]).all()


@pytest.mark.parametrize("shape", [(14, 14), (9, 15)])
def test_rotation_matches_scipy(shape):
    image = np.zeros(shape, np.float32)
    image[3:-3, 3:-3] = np.random.default_rng(0).random(np.subtract(shape, 6))
    turned = rotate(torch.tensor(image).view(1, 1, -1), torch.tensor([math.radians(25)]), *shape)
    expected = ndimage.rotate(image, 25, reshape=False, order=1, mode="grid-constant")
    np.testing.assert_allclose(turned.view(shape), expected, atol=1e-5)


def test_digits_come_in_their_tasks_shares():
    settings = DriftingDigits(class_skew=1.5, label_shuffle=0)
    task = settings.load(CPU)
    device_data, random = task.deal(Iid(), 2, RANDOM), RANDOM.at_round(7)
    batch = task.draw(device_data, random, "batch", 2, 4000)
    shares = (1.5 * settings.traits(device_data, random.round)[..., :10]).softmax(-1)
    torch.testing.assert_close(batch.targets.mean(-2), shares, atol=0.03, rtol=0)


@pytest.mark.parametrize("label_shuffle", [0, 3])
def test_digits_carry_their_tasks_labels(label_shuffle):
    task = DriftingDigits(class_skew=0, rotation_deg=0, label_shuffle=label_shuffle).load(CPU)
    device_data = task.deal(Iid(), 1, RANDOM)
    batch = task.draw(device_data, RANDOM, "batch", 1, 50)
    gap, source = torch.cdist(batch.inputs[0, 0], task.train.inputs).min(-1)
    assert gap.max() < 0.02
    order = sorted(
        range(10), key=lambda digit: digit + label_shuffle * device_data[0, 0, 0, 10 + digit]
    )
    expected = [order.index(digit) for digit in task.train.targets[source].argmax(-1).tolist()]
    assert batch.targets[0, 0].argmax(-1).tolist() == expected


def test_test_images_reach_only_the_metrics(monkeypatch):
    def episode():
        *_, (env, step) = play("nearest", cflenv.load_scenario("meta", {"num_rounds": 3}), [0])
        return step.rewards, env.world.update.message, step.info["loss"]

    rewards, messages, loss = episode()
    blank = copy(DriftingDigits().read())
    blank.x_test = np.zeros_like(blank.x_test)
    monkeypatch.setattr(DriftingDigits, "read", lambda settings: blank)
    other_rewards, other_messages, other_loss = episode()
    assert torch.equal(rewards, other_rewards)
    assert torch.equal(messages, other_messages)
    assert not torch.equal(loss, other_loss)


def test_adaptation_belongs_to_the_task_and_helps_sgd_too():
    overrides = {"learner.kind": "sgd", "num_rounds": 30, "privacy.kind": "none"}
    row = evaluate("nearest", cflenv.load_scenario("meta", overrides), [0]).iloc[0]
    assert row["accuracy"] > row["unadapted_accuracy"] + 0.1


@pytest.mark.parametrize("preset", ["meta", "odeyomi"])
def test_an_episode_depends_on_its_own_seed_alone(preset):
    scenario = cflenv.load_scenario(preset, {"num_rounds": 3})
    alone, among = evaluate("nearest", scenario, [5]), evaluate("nearest", scenario, [1, 5])
    for column in ("return", "loss"):
        assert alone[column][0] == pytest.approx(among[column][1], rel=1e-4)


def test_the_odeyomi_preset_runs_algorithm_1_with_the_papers_matrix():
    scenario = cflenv.load_scenario("odeyomi", {"aggregation.kind": "mean"})
    env = cflenv.batched_env(scenario.override({"aggregation.self_weight": 0.5}))
    env.reset(seed=0)
    matrix = np.full((10, 10), 1 / 18) + np.eye(10) * (1 / 2 - 1 / 18)
    models = env.world.update.start[0].double().numpy()

    def gradient(weights, batch: Batch):
        inputs, targets = batch.inputs[0].numpy(), batch.targets[0, ..., 0].numpy()
        errors = np.einsum("knd,kd->kn", inputs, weights) - targets
        return np.einsum("kn,knd->kd", errors, inputs) / 16 + weights

    for t in range(1, 21):
        support, query = env.world.update.batch.split(16)
        honest = models - gradient(models - gradient(models, support) / t, query) / t
        first = [5 * np.sin(t), 3 * np.cos(t), 5 * np.tanh(t)]
        second = [1 / np.tan(t), 5 * np.sin(t), 3 * np.tan(t)]
        models = (matrix.T @ np.vstack([honest, first, second]))[:8]
        step = env.step(torch.zeros(1, 8, 6))
        np.testing.assert_allclose(env.world.update.start[0], models, atol=1e-4)
        assert (step.info["links"] == 9).all()


@pytest.mark.parametrize("learner", ["sgd", "bayes"])
def test_periodic_senders_fill_a_model_of_any_size(learner):
    overrides = {"attack.kind": "periodic", "learner.kind": learner, "network.num_byzantine": 3}
    env = cflenv.batched_env(cflenv.load_scenario("small", overrides | {"privacy.kind": "none"}))
    env.reset(seed=0)
    weights = env.scenario.learner.weights(env.world.announcement.hostile)[0]
    first, second = [4.2074, 1.6209, 3.8080], [0.6421, 4.2074, 4.6722]
    expected = [np.resize(values, 3322) for values in (first, second, first)]
    np.testing.assert_allclose(weights, expected, atol=1e-4)
