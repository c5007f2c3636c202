import copy
import pickle
import random

import numpy as np
import pytest
import torch
from network_helpers import ask, light_env, random_for
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

import cflenv
from cflenv.common.types import Batch
from cflenv.learning.convolution import PatchProducts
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
def test_a_module_with_no_batched_form_still_works():
    module = Reader(nn.LSTM(4, 4, batch_first=True))
    with pytest.warns(UserWarning, match="one at a time"):
        architecture = Module(module=module).build_for(SHAPE, 10)
    assert_acts_like(architecture, module)


class Around(nn.Module):
    """Two dense layers with any function between them."""

    def __init__(self, between):
        super().__init__()
        self.first, self.between, self.last = nn.Linear(16, 8), between, nn.Linear(8, 10)

    def forward(self, images):
        return self.last(self.between(self.first(images.flatten(1))))


def assert_acts_like(architecture, module):
    """Outputs and gradients against autograd on the module itself, with data left as it was."""
    weights, inputs = architecture.initial(random_for(2)), random_for(2).normal("inputs", 3, 16)
    given = inputs.clone()
    trainable = [each for each in module.parameters() if each.requires_grad]
    outputs = module.eval()(inputs[1].view(3, *SHAPE).to(trainable[0].dtype, copy=True))
    gradients = torch.autograd.grad(outputs.square().sum() / 2, trainable)
    expected = torch.cat([each.flatten() for each in gradients]).float()
    tolerance = max(1e-4, 8 * torch.finfo(outputs.dtype).eps)
    close = {"atol": tolerance, "rtol": tolerance}
    common = architecture.outputs(weights, inputs[1])
    torch.testing.assert_close(common[0], outputs.float(), **close)
    for squares in (False, True):
        total = architecture.gradient(weights, inputs, lambda y: y, squares=squares).total
        torch.testing.assert_close(total[1], expected, **close)
    assert torch.equal(inputs, given)


def attend(hidden, *mask_and_dropout, **dropout):
    rows = hidden.view(-1, 2, 4)
    attention = functional.scaled_dot_product_attention
    return attention(rows, rows, rows, *mask_and_dropout, **dropout).flatten(1)


@pytest.mark.parametrize(
    ("dropout", "without"),
    [
        (functional.dropout, nn.Identity()),
        (lambda x: functional.dropout1d(x[..., None], inplace=True)[..., 0], nn.Identity()),
        (lambda x: torch.dropout(x, 0.5, True), nn.Identity()),
        (lambda x: attend(x, dropout_p=0.5), attend),
        (lambda x: attend(x, None, 0.5), attend),
    ],
)
def test_without_draws_dropout_is_off_however_it_is_written(dropout, without):
    module = Around(dropout)
    before = torch.get_rng_state()
    architecture = Module(module=module).build_for(SHAPE, 10)
    plain = copy.deepcopy(module)
    plain.between = without
    assert_acts_like(architecture, plain)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.filterwarnings("ignore:models will run one")
@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: x + torch.randn_like(x),
        lambda x: x * torch.rand(x.shape),
        lambda x: torch.distributions.Normal(x, 1).rsample(),
        lambda x: functional.rrelu(-x.abs(), training=True),
        lambda x: functional.fractional_max_pool2d(x.repeat(1, 5)[:, None, None], 1, (1, 8))[
            :, 0, 0
        ],
        functional.gumbel_softmax,
    ],
)
def test_noise_follows_the_seed_and_leaves_global_randomness_alone(noisy):
    settings = {"model": Module(module=Around(noisy)), "privacy.kind": "none"}
    settings |= {"learner.kind": "sgd", "network.num_byzantine": 0, "network.num_honest": 2}
    rewards = []
    for _ in range(2):
        torch.rand(1)
        before = torch.get_rng_state()
        env = cflenv.batched_env(cflenv.load_scenario("small", settings | {"data.downsample": 7}))
        env.reset(0)
        rewards.append(env.step(ask(env, 1)).rewards)
        assert torch.equal(torch.get_rng_state(), before)
    assert torch.equal(*rewards)


def test_noise_is_drawn_anew_for_other_weights():
    module = Around(torch.randn_like)
    with pytest.warns(UserWarning, match="one at a time"):
        architecture = Module(module=module).build_for(SHAPE, 10)
    weights = architecture.initial(random_for(1)).repeat(400, 1)
    weights[:, 0] += torch.arange(400)  # The noise takes the place of this weight's layer.
    variance = architecture.outputs(weights, torch.ones(1, 16)).var(0)[0]
    torch.testing.assert_close(variance, module.last.weight.square().sum(1), atol=0, rtol=0.35)


def flat(*layers):
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(16, 10))


def used_twice():
    layer = nn.Linear(16, 16)
    return flat(layer, nn.Tanh(), layer)


def tied():
    first, second = nn.Linear(16, 16), nn.Linear(16, 16)
    second.weight = first.weight
    return flat(first, nn.Tanh(), second)


def frozen_batch_norm():
    norm = nn.BatchNorm1d(16).requires_grad_(False)
    norm.running_mean += 1
    return flat(nn.Linear(16, 16), norm)


def channels_last():
    layers = nn.Conv2d(1, 3, 2), nn.Conv2d(3, 4, 2), flat()
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


MODULES = {
    "used twice": used_twice,
    "tied": tied,
    "attention": lambda: Reader(nn.TransformerEncoderLayer(4, 2, 4, batch_first=True)),
    "channels last": channels_last,
    "frozen batch norm": frozen_batch_norm,
    "in place": lambda: flat(nn.ReLU(inplace=True)),
    "weight norm hook": lambda: flat(nn.utils.weight_norm(nn.Linear(16, 16))),
    "weight norm": lambda: flat(parametrizations.weight_norm(nn.Linear(16, 16))),
    "orthogonal": lambda: flat(parametrizations.orthogonal(nn.Linear(16, 16))),
    "squeeze": lambda: Around(torch.squeeze),
    "squeeze, then an axis": lambda: Around(lambda x: x.squeeze().softmax(1)),
    "float64": lambda: Around(torch.Tensor.double).double(),
    "half": lambda: flat().half(),
    "bfloat16": lambda: flat().bfloat16(),
}


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore:.*is deprecated")
@pytest.mark.parametrize("name", MODULES)
def test_an_unusual_module_acts_like_itself_and_can_be_copied_afterwards(name):
    module = MODULES[name]()
    architecture = Module(module=module).build_for(SHAPE, 10)
    assert architecture.num_weights == sum(
        each.numel() for each in module.parameters() if each.requires_grad
    )
    assert_acts_like(architecture, module)
    inputs = torch.ones(2, *SHAPE, dtype=next(module.parameters()).dtype)
    torch.testing.assert_close(copy.deepcopy(architecture.module)(inputs), module(inputs))


@pytest.mark.parametrize("spectral_norm", [nn.utils.spectral_norm, parametrizations.spectral_norm])
def test_a_spectral_norm_stays_one_as_the_weights_move(spectral_norm):
    module = spectral_norm(nn.Linear(5, 4, bias=False))
    architecture = Module(module=module).build_for((5,), 4)
    weights = random_for(3).normal("weights", 20)
    matrices = architecture.outputs(weights, torch.eye(5)).numpy()
    assert np.linalg.norm(matrices, 2, (1, 2)) == pytest.approx(1, abs=1e-5)
    # Scaling the weights changes nothing, so the gradient is at right angles to them.
    gradient = architecture.gradient(weights, torch.eye(5), lambda y: y, squares=True).total
    assert gradient.norm(dim=1).min() > 0.01
    assert (gradient * weights).sum(1).abs().max() < 1e-4
    assert architecture.outputs(weights * torch.nan, torch.eye(5)).isnan().all()


def test_a_single_output_may_be_squeezed():
    module = nn.Sequential(nn.Linear(3, 1), nn.Flatten(0))
    architecture = Module(module=module).build_for((3,), 1)
    outputs = architecture.outputs(architecture.initial(random_for(1)), torch.eye(3))
    torch.testing.assert_close(outputs[0, :, 0], module(torch.eye(3)))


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
        ([nn.BatchNorm1d(16, momentum=None), nn.Linear(16, 10)], "layer '1' is a BatchNorm1d"),
        ([nn.LazyBatchNorm1d(track_running_stats=False), nn.Linear(16, 10)], "BatchNorm1d"),
        ([Counting()], "buffer '1.calls'"),
        ([Around(lambda x: x + random.random())], "other outputs each time"),
        ([Around(lambda x: functional.batch_norm(x, None, None, training=True))], "of a batch"),
        ([nn.Linear(784, 10)], r"fails on inputs of shape \(1, 4, 4\)"),
        ([nn.Linear(16, 3)], r"shape \(2, 10\), but gave \(2, 3\)"),
        ([nn.Linear(16, 10).requires_grad_(False)], "no trainable parameters"),
    ],
)
def test_a_module_that_cannot_work_is_refused_by_name(layers, message):
    with pytest.raises(ValueError, match=message):
        Module(module=nn.Sequential(nn.Flatten(), *layers)).build_for(SHAPE, 10)


@pytest.mark.parametrize(
    "options",
    [{}, {"stride": 2, "padding": 1}, {"dilation": (1, 2), "padding": (0, 3), "bias": False}],
)
def test_products_of_patches_are_torchs_convolution(options):
    layer, images = nn.Conv2d(3, 4, (2, 3), **options), random_for(2).normal("images", 3, 7, 6)
    with PatchProducts():
        ours = layer(images)
    torch.testing.assert_close(ours, layer(images))
