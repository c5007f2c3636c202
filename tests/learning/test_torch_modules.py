import copy
import pickle

import pytest
import torch
from network_helpers import ask, light_env, random_for
from torch import nn

import cflenv
from cflenv.common.types import Batch
from cflenv.learning.models import WeightSpread
from cflenv.learning.modules import Cnn, Module, TorchModel

SHAPE = (1, 4, 4)


class Unusual(nn.Module):
    """A constant buffer, a frozen layer, a lazy one, a bare parameter, dropout and a norm."""

    def __init__(self):
        super().__init__()
        self.register_buffer("center", torch.tensor(0.1))
        self.frozen = nn.Linear(16, 8).requires_grad_(False)
        self.gate = nn.Parameter(torch.randn(8))
        self.head = nn.Sequential(nn.LayerNorm(8), nn.Tanh(), nn.Dropout(), nn.LazyLinear(10))
        nn.init.orthogonal_(self.frozen.weight)

    def forward(self, images):
        return self.head(self.frozen(images.view(len(images), -1) - self.center) * self.gate)


class Odd(TorchModel):
    def make(self, input_shape, num_outputs):
        return Unusual()


@pytest.mark.parametrize("model", [Cnn(channels=(2, 3)), Odd()])
@pytest.mark.parametrize("sampled", [False, True])
def test_gradients_agree_with_backpropagating_each_sample(model, sampled):
    architecture, random = model.build_for(SHAPE, 10), random_for(2)
    weights, inputs = architecture.initial(random), random.normal("inputs", 3, 16)
    noise = random.normal("noise", 3, architecture.num_weights)
    spread = WeightSpread(torch.full_like(weights, 0.01), lambda stream, count: noise.flatten(1))
    gradient = architecture.gradient(
        weights, inputs, lambda y: y, spread=spread if sampled else None, squares=True
    )
    module, expected = copy.deepcopy(architecture.module), torch.zeros_like(noise)
    trainable = [each for each in module.parameters() if each.requires_grad]
    for network in range(2):
        for sample in range(3):
            drawn = weights[network] + 0.1 * sampled * noise[network, sample]
            nn.utils.vector_to_parameters(drawn, trainable)
            loss = module(inputs[network, sample].view(1, *SHAPE)).square().sum() / 2
            expected[network, sample] = torch.cat(
                [each.flatten() for each in torch.autograd.grad(loss, trainable)]
            )
    torch.testing.assert_close(gradient.total, expected.sum(1), atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(gradient.squares, expected.square().sum(1), atol=1e-4, rtol=1e-4)
    if not sampled:
        plain = architecture.gradient(weights, inputs, lambda y: y)
        torch.testing.assert_close(plain.total, expected.sum(1), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("squares", [False, True])
def test_gradients_can_be_differentiated_again(squares):
    architecture = Cnn(channels=(2,)).build_for(SHAPE, 2)
    weights = architecture.initial(random_for(1)).double().requires_grad_()
    inputs = random_for(1).normal("inputs", 2, 16).double().requires_grad_()

    def sums(weights, inputs):
        gradient = architecture.gradient(weights, inputs, torch.tanh, squares=squares)
        return gradient.squares if squares else gradient.total

    assert torch.autograd.gradcheck(sums, (weights, inputs), fast_mode=True)


def test_initial_weights_follow_the_seed_and_leave_global_randomness_alone():
    before = torch.get_rng_state()
    weights = Odd().build_for(SHAPE, 10).initial(random_for(3))
    assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(Odd().build_for(SHAPE, 10).initial(random_for(1))[0], weights[0])
    assert (weights[0, :8] != weights[1, :8]).all()


@pytest.mark.parametrize(
    "learner",
    [{"kind": "sgd"}, {"kind": "bayes"}, {"kind": "meta"}, {"kind": "meta", "hessian": True}],
)
def test_the_cnn_learns_with_every_learner(learner):
    settings = {"model.kind": "cnn", "model.channels": [4], "data.downsample": 4}
    settings |= {"network.num_byzantine": 0, "network.num_honest": 2, "partition.kind": "iid"}
    env = light_env(settings | {"learner": learner, "privacy.kind": "none"}, 1)
    for _ in range(60):
        env.step(ask(env, 0))
    assert env.test()["accuracy"].mean() > 0.45
    twin = pickle.loads(pickle.dumps(env))
    assert torch.equal(twin.step(ask(env)).rewards, env.step(ask(env)).rewards)


def test_a_given_module_is_the_start_and_scores_like_itself():
    module = nn.Sequential(nn.Flatten(), nn.Linear(16, 10))
    original = nn.utils.parameters_to_vector(module.parameters()).detach()
    settings = {"model": Module(module=module), "privacy.kind": "none", "learner.kind": "sgd"}
    env = cflenv.batched_env(cflenv.load_scenario("small", settings | {"data.downsample": 7}))
    env.reset(0)
    assert torch.equal(env.world.update.start[0, 0], original)
    env.step(ask(env))
    objective = env.simulation.devices.objective
    test = env.simulation.devices.task.test
    expected = nn.functional.cross_entropy(module(test.inputs), test.targets)
    torch.testing.assert_close(objective.loss(original, Batch(test.inputs, test.targets)), expected)


class Reader(nn.Module):
    """Reads an image row by row."""

    def __init__(self, layer):
        super().__init__()
        self.layer, self.head = layer, nn.Linear(4, 10)

    def forward(self, images):
        rows = self.layer(images[:, 0])
        return self.head((rows[0] if isinstance(rows, tuple) else rows)[:, -1])


@pytest.mark.filterwarnings("ignore:There is a performance drop")
@pytest.mark.parametrize(
    "layer",
    [nn.LSTM(4, 4, batch_first=True), nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)],
)
def test_a_module_with_no_batched_form_still_works(layer):
    module = Reader(layer).eval()
    with pytest.warns(UserWarning, match="one at a time"):
        architecture = Module(module=module).build_for(SHAPE, 10)
    weights, inputs = architecture.initial(random_for(2)), random_for(2).normal("inputs", 3, 16)
    loss = module(inputs[1].view(3, *SHAPE)).square().sum() / 2
    expected = nn.utils.parameters_to_vector(torch.autograd.grad(loss, [*module.parameters()]))
    for squares in (False, True):
        total = architecture.gradient(weights, inputs, lambda y: y, squares=squares).total
        torch.testing.assert_close(total[1], expected, atol=1e-4, rtol=1e-4)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(16, 10)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, inputs):
        self.calls += 1
        return super().forward(inputs)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.BatchNorm1d(16), nn.Linear(16, 10)], "layer '1' is a BatchNorm1d"),
        ([nn.LazyBatchNorm1d(track_running_stats=False), nn.Linear(16, 10)], "BatchNorm1d"),
        ([Counting()], "buffer '1.calls'"),
        ([nn.Linear(784, 10)], r"fails on inputs of shape \(1, 4, 4\)"),
        ([nn.Linear(16, 3)], r"shape \(2, 10\), but gave \(2, 3\)"),
        ([nn.Linear(16, 10).requires_grad_(False)], "no trainable parameters"),
    ],
)
def test_a_module_that_cannot_work_is_refused_by_name(layers, message):
    with pytest.raises(ValueError, match=message):
        Module(module=nn.Sequential(nn.Flatten(), *layers)).build_for(SHAPE, 10)
