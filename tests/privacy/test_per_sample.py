import math

import pytest
import torch
from opacus.accountants import RDPAccountant
from scenarios import tiny
from torch import nn

import cflenv
from cflenv.common.types import Batch
from cflenv.learning.clipping import Clipping

NOBODY = -torch.ones(4, 8, 6)
LINEAR = cflenv.Module(module=nn.Sequential(nn.Flatten(), nn.Linear(49, 10)))


def private(multiplier, overrides=None):
    privacy = {"kind": "none", "per_sample": True, "clip_norm": 0.5, "noise_multiplier": multiplier}
    return tiny({"privacy": privacy, "learner.kind": "sgd"}).override(overrides or {})


def started(scenario):
    env = cflenv.batched_env(scenario, 4)
    env.reset(0)
    return env


@pytest.mark.parametrize(("multiplier", "batch", "steps"), [(1.0, 16, 1), (3.0, 50, 4)])
def test_epsilon_is_opacuss(multiplier, batch, steps):
    learner = {"batch_size": batch, "local_steps": steps}
    accountant = RDPAccountant()
    for _ in range(100 * steps):
        accountant.step(noise_multiplier=multiplier, sample_rate=batch / 500)
    ours = cflenv.epsilon(private(multiplier, {"learner": learner, "num_rounds": 100}))
    assert ours == pytest.approx(accountant.get_epsilon(1e-5))


@pytest.mark.parametrize("model", [{}, LINEAR])
def test_the_sum_is_of_each_drawn_samples_clipped_gradient(model):
    env = started(private(0, {"model": model}))
    devices, world = env.simulation.devices, env.world
    batch = devices.task.draw_poisson(world.device_data, world.random, 12, 1, 4)
    ours = Clipping(0.5, None).gradient(devices.objective, world.update.start, batch)[1, 2]
    weights, expected = world.update.start[1, 2].clone().requires_grad_(), 0
    for inputs, targets in zip(batch.inputs[1, 2], batch.targets[1, 2], strict=True):
        if targets.any():
            loss = devices.objective.loss(weights, Batch(inputs[None], targets[None]))
            (gradient,) = torch.autograd.grad(loss, weights)
            assert gradient.norm() > 0.5
            expected = expected + gradient * 0.5 / gradient.norm()
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close((world.update.start - world.update.message)[1, 2], 0.2 / 4 * ours)


def test_batches_are_poisson_samples_of_distinct_rows():
    data = cflenv.Dataset(torch.eye(60), torch.arange(60) % 2, torch.eye(60)[:2], [0, 1])
    partition = {"kind": "iid", "samples_per_device": 100}
    env = started(private(0, {"data.source": data, "partition": partition}))
    world, task = env.world, env.simulation.devices.task
    batch = task.draw_poisson(world.device_data, world.random, 8, 50, 20)
    drawn = (batch.inputs * batch.targets.sum(-1, keepdim=True)).unflatten(2, (50, -1)).sum(3)
    assert drawn.max() == 1
    variance, mean = torch.var_mean(drawn.sum(-1))
    assert mean == pytest.approx(50 * 0.2, abs=0.3)
    assert variance == pytest.approx(50 * 0.2 * 0.8, abs=1.2)


def test_the_noise_has_its_deviation_and_the_last_update_holds_no_data():
    noisy, clean = (started(private(each, {"num_rounds": 1})) for each in (2.0, 0))
    noise = noisy.world.update.message - clean.world.update.message
    assert noise.std() == pytest.approx(0.2 * 2.0 * 0.5 / 4, rel=0.03)
    torch.testing.assert_close(noisy.world.update.noise, noise)
    clean.step(NOBODY)
    assert torch.equal(clean.world.update.message, clean.world.update.start)


def test_what_would_void_the_guarantee_is_refused_or_counted():
    assert cflenv.epsilon(private(1, {"aggregation.weighting": "samples"})) == math.inf
    with pytest.raises(ValueError, match='per_sample needs the learner "sgd" or "adam"'):
        started(private(1, {"learner.kind": "bayes"}))
    normalized = nn.Sequential(nn.BatchNorm2d(1), LINEAR.module)
    with pytest.raises(ValueError, match="batch norm mixes the samples"):
        started(private(1, {"model": cflenv.Module(module=normalized)}))
