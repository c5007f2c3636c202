"""Devices against a plain ``torch.optim`` loop each."""

import copy

import pytest
import torch
from scenarios import tiny
from torch import nn
from torch.nn.functional import cross_entropy

import cflenv
from cflenv.common.randomness import Random

NOBODY, ALL = -torch.ones(2, 3, 6), torch.ones(2, 3, 6)
STEPPED = {"schedule_rounds": 2, "schedule_factor": 0.5}
OPTIMIZERS = [
    ({"kind": "sgd", **STEPPED}, torch.optim.SGD, {}),
    ({"kind": "sgd", "momentum": 0.9}, torch.optim.SGD, {"momentum": 0.9}),
    ({"kind": "sgd", "weight_decay": 0.1}, torch.optim.SGD, {"weight_decay": 0.1}),
    ({"kind": "adam", "epsilon": 1e-4, **STEPPED}, torch.optim.Adam, {"eps": 1e-4}),
    ({"kind": "adam", "weight_decay": 0.1}, torch.optim.Adam, {"weight_decay": 0.1}),
]


def network(*middle):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        first = nn.Conv2d(1, 2, 3, bias=False)
        return nn.Sequential(first, *middle, nn.Tanh(), nn.Flatten(), nn.Linear(50, 10))


def started(module, learner, overrides=None, **options):
    devices = {"num_honest": 3, "num_byzantine": 0}
    settings = {"model": cflenv.Module(module=module, **options), "network": devices}
    settings |= {"learner": learner, "privacy.kind": "none", "radio.bandwidth_hz": 1e9}
    env = cflenv.batched_env(tiny(settings | (overrides or {})), 2)
    env.reset(0)
    return env


def flat(module):
    held = [*module.parameters(), *(each for each in module.buffers() if each.is_floating_point())]
    return torch.cat([each.detach().flatten() for each in held])


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize(("learner", "kind", "arguments"), OPTIMIZERS)
def test_each_device_trains_as_torch_does(learner, kind, arguments, normalized):
    module = network(*[nn.BatchNorm2d(2)] * normalized)
    env = started(module, learner | {"learning_rate": 0.02, "local_steps": 2})
    twin = copy.deepcopy(module)
    optimizer = kind(twin.parameters(), lr=0.02, **arguments)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 2, learner.get("schedule_factor", 1))
    for _ in range(4):
        update = env.world.update
        for batch in update.batch.split(4):
            optimizer.zero_grad()
            outputs = twin(batch.inputs[1, 2].view(-1, 1, 7, 7))
            cross_entropy(outputs, batch.targets[1, 2]).backward()
            optimizer.step()
        schedule.step()
        torch.testing.assert_close(update.message[1, 2], flat(twin), atol=2e-5, rtol=1e-3)
        info = env.step(NOBODY).info
    test = env.simulation.devices.task.test
    expected = cross_entropy(twin.eval()(test.inputs.view(-1, 1, 7, 7)), test.targets)
    assert info["loss"][1, 2] == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize("statistics", ["averaged", "local"])
def test_statistics_are_averaged_or_stay(statistics):
    env = started(network(nn.BatchNorm2d(2)), {"kind": "sgd"}, statistics=statistics)
    own = env.world.update.message
    env.step(ALL)
    expected = own.mean(1, keepdim=True).repeat(1, 3, 1)
    if statistics == "local":
        expected[..., -4:] = own[..., -4:]
    torch.testing.assert_close(env.world.update.start, expected)
    assert env.simulation.payload_bits == 32 * (own.shape[-1] - 4 * (statistics == "local"))


def test_batch_norm_names_the_learners_that_it_needs():
    with pytest.raises(ValueError, match='batch norm needs the learner "sgd" or "adam"'):
        started(network(nn.BatchNorm2d(2)), {"kind": "bayes"})


def test_a_device_that_sits_out_keeps_its_moments():
    churn = {"network.mean_online_s": 1.0, "network.mean_offline_s": 1.0}
    env = started(network(), {"kind": "adam"}, churn)
    num_active = env.world.participation.active.float()
    for _ in range(3):
        env.step(NOBODY)
        num_active += env.world.participation.active
    assert num_active.min() < num_active.max()
    assert torch.equal(env.world.update.moments["count"][..., 0], num_active)


@pytest.mark.parametrize("layer", [nn.Dropout, nn.Dropout1d, nn.AlphaDropout])
def test_dropout_gives_what_torchs_own_layer_does(layer):
    module = nn.Sequential(nn.Linear(1, 40), nn.Unflatten(1, (10, 4)), layer(0.3), nn.Flatten())
    random = Random(torch.arange(2), torch.zeros(2, dtype=torch.long))
    architecture = cflenv.Module(module=module).build_for((1,), 40)
    weights, inputs = architecture.initial(random)[:, None], torch.ones(2, 1, 500, 1)
    dropping = architecture.with_dropout(lambda stream, count: random.normal(stream, 1, count))
    ours = dropping.gradient(weights, inputs, lambda outputs: outputs).outputs.flatten(0, 2)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        theirs = module(torch.ones(1000, 1))
    for ends in torch.amin, torch.amax:
        torch.testing.assert_close(ends(ours, 0), ends(theirs, 0))
    assert (ours.mean(0) - theirs.mean(0)).abs().max() < 0.2
    together = [torch.corrcoef(each[:, :2].T)[0, 1].abs() > 0.5 for each in (ours, theirs)]
    assert together[0] == together[1]
    torch.testing.assert_close(dropping.outputs(weights, inputs)[0, 0], module.eval()(inputs[0, 0]))


@pytest.mark.parametrize("kind", ["sgd", "bayes", "meta"])
def test_dropout_follows_the_episodes_seed_alone(kind):
    before = torch.get_rng_state()
    env, plain = (started(network(nn.Dropout(share)), {"kind": kind}) for share in (0.5, 0))
    message = env.world.update.message
    assert not torch.allclose(message, plain.world.update.message)
    alone = cflenv.batched_env(env.scenario)
    alone.reset(1)
    torch.testing.assert_close(alone.world.update.message[0], message[1])
    assert torch.equal(torch.get_rng_state(), before)
