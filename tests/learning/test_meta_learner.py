import pytest
import torch
from torch.nn.functional import cross_entropy

import cflenv
from cflenv.common.randomness import Random
from cflenv.common.types import Batch
from cflenv.learning.classification import Images
from cflenv.learning.learners import TrainingContext
from cflenv.learning.meta import Meta, adapted
from cflenv.learning.models import Dense
from cflenv.learning.modules import Cnn
from cflenv.learning.objective import Objective

SIZE = 3
OBJECTIVE = Objective(Dense((5, 4, 3), bias=True), Images().load(torch.device("cpu")))


def example(num_devices=2):
    generator = torch.Generator().manual_seed(0)
    weights = torch.randn(num_devices, 39, generator=generator).double()
    inputs = torch.randn(num_devices, 2 * SIZE, 5, generator=generator).double()
    labels = torch.randint(3, (num_devices, 2 * SIZE), generator=generator)
    return weights, Batch(inputs, torch.eye(3).double()[labels])


def plain_loss(weights, inputs, targets):
    first, second = weights[:24].view(6, 4), weights[24:].view(5, 3)
    hidden = (inputs @ first[:-1] + first[-1]).relu()
    return cross_entropy(hidden @ second[:-1] + second[-1], targets)


@pytest.mark.parametrize("hessian", [False, True])
@pytest.mark.parametrize("adaptation_rate", ["scheduled", 0.7])
def test_a_step_is_equation_14(hessian, adaptation_rate):
    learner = Meta(
        batch_size=SIZE, beta=2, gamma=3, adaptation_rate=adaptation_rate, hessian=hessian
    )
    weights, batch = example()
    rounds = torch.tensor([[0], [6]])
    with torch.no_grad():
        update = learner(weights, batch, TrainingContext(OBJECTIVE, rounds))

    for device, rate in enumerate([2 / 4, 2 / 10]):
        start, inner = weights[device], rate if adaptation_rate == "scheduled" else adaptation_rate
        support = batch.inputs[device, :SIZE], batch.targets[device, :SIZE]
        query = batch.inputs[device, SIZE:], batch.targets[device, SIZE:]
        adapted = start - inner * torch.func.grad(plain_loss)(start, *support)
        gradient = torch.func.grad(plain_loss)(adapted, *query)
        if hessian:
            curvature = torch.func.jacrev(torch.func.grad(plain_loss))(start, *support)
            gradient = (torch.eye(39) - inner * curvature) @ gradient
        torch.testing.assert_close(update.message[device], start - rate * gradient)
        torch.testing.assert_close(update.loss[device], plain_loss(adapted, *query))


@pytest.mark.parametrize("hessian", [False, True])
def test_autograd_differentiates_a_step_by_its_batch(hessian):
    learner = Meta(batch_size=SIZE, hessian=hessian)
    weights, batch = example(1)

    def message(inputs, targets):
        return learner(
            weights, Batch(inputs, targets), TrainingContext(OBJECTIVE, torch.tensor(0))
        ).message

    samples = batch.inputs.requires_grad_(), batch.targets.requires_grad_()
    assert torch.autograd.gradcheck(message, samples, fast_mode=True)


def test_one_start_can_be_replayed_on_several_batches():
    learner, context = (
        Meta(batch_size=SIZE, hessian=True),
        TrainingContext(OBJECTIVE, torch.tensor(0)),
    )
    weights, batch = example()
    shared = learner(weights[:1], batch, context).message
    torch.testing.assert_close(shared, learner(weights[:1].repeat(2, 1), batch, context).message)


@pytest.mark.parametrize("hessian", [False, True])
def test_the_defaults_learn_digits(hessian):
    overrides = {
        "learner.kind": "meta",
        "learner.hessian": hessian,
        "network.num_byzantine": 0,
        "links.kind": "ring",
        "privacy.kind": "none",
        "num_rounds": 50,
    }
    env = cflenv.batched_env(cflenv.load_scenario("small", overrides))
    env.reset(seed=0)
    while not env.finished.any():
        step = env.step(torch.zeros(1, 8, 6))
    assert step.info["accuracy"].mean() > 0.55


def test_the_hessian_term_goes_through_a_torch_module():
    """Against finite differences of the adapted loss, along the step itself."""
    architecture = Cnn().build_for((1, 14, 14), 10)
    objective, zero = Objective(architecture, OBJECTIVE.criterion), torch.tensor([0])
    weights = architecture.initial(Random(zero, zero)).double()
    test = OBJECTIVE.criterion.test
    batch = Batch(test.inputs[None, : 2 * SIZE].double(), test.targets[None, : 2 * SIZE].double())
    support, query = batch.split(SIZE)
    learner = Meta(batch_size=SIZE, beta=1, gamma=0, adaptation_rate=0.1, hessian=True)
    with torch.no_grad():
        gradient = weights - learner(weights, batch, TrainingContext(objective, zero)).message
    ahead, behind = (
        objective.loss(adapted(objective, weights + shift * gradient, support, 0.1), query)
        for shift in (1e-9, -1e-9)
    )
    assert (ahead - behind).item() / 2e-9 == pytest.approx(gradient.square().sum().item(), rel=1e-4)
