"""The batched round against the plain loops of reference.py."""

import math

import pytest
import reference
import torch

import cflenv

pytestmark = pytest.mark.usefixtures("both_forms")

WIDTHS = (49, 5, 10)


def as_gaussian(message, learner):
    if learner.kind == "sgd":
        return message.double(), torch.ones_like(message).double()
    scaled_mean, gained = message.double().chunk(2)
    return scaled_mean / (gained + 1), (gained + 1) * learner.prior_precision


def trained(mean, precision, learner, world, network, device):
    """The local step of eq. 9, on the batch and the draws that the simulation used."""
    batch = world.update.batch
    samples = batch.inputs[network, device].double(), batch.targets[network, device].double()
    if learner.kind == "sgd":
        gradients = reference.sample_gradients(mean, WIDTHS, *samples)
        return mean - learner.learning_rate * gradients.mean(0), precision
    noises = [
        world.random.normal(f"layer {depth}, step 0", 8, learner.batch_size, width)[network, device]
        for depth, width in enumerate(WIDTHS[1:])
    ]
    gradients = reference.sample_gradients(mean, WIDTHS, *samples, 1 / precision, noises)
    precision = precision + learner.likelihood_weight * gradients.square().sum(0)
    return mean - learner.likelihood_weight * gradients.sum(0) / precision, precision


def gain(world, network, i, j):
    positions = world.motion.position_m[network].tolist()
    pair = torch.full((2, 1), (max(i, j) << 20) + min(i, j))
    fading = -math.log(world.random.uniform_at("fading", pair)[network, 0])
    return fading / math.dist(positions[i], positions[j]) ** 2


@pytest.mark.parametrize(
    ("links", "power", "learner"),
    [("threshold", "capped", "bayes"), ("top_half", "penalized", "sgd")],
)
def test_round_matches_plain_loops(links, power, learner):
    overrides = {
        "links.kind": links,
        "power.kind": power,
        "learner": {"kind": learner, "batch_size": 4},
        "data": {"downsample": 4, "validation_size": 10},
        "model.hidden": [5],
        "attack.scale": 0.2,
        # Narrow enough that p_max binds for either payload.
        "radio.bandwidth_hz": 7000 if learner == "bayes" else 2800,
        "reward": {"energy_weight": 0.3, "max_leakage": 0.1},
    }
    scenario = cflenv.load_scenario("small", overrides)
    radio, weights = scenario.radio, scenario.reward
    payload_bits = 32 * 310 * (2 if learner == "bayes" else 1)
    env = cflenv.batched_env(scenario, 2)
    env.reset(3)
    validation = env.simulation.devices.task.validation
    generator = torch.Generator().manual_seed(0)
    num_binding = 0

    for _ in range(3):
        before = env.world
        scores = torch.rand(2, 8, 6, generator=generator) * 1.4 - 0.4
        _, rewards, _, info = env.step(scores)
        for n in range(2):
            near = reference.neighbors(before.motion.position_m[n].tolist(), 6)
            formed = reference.links(near, scores[n].tolist(), links)
            needed = [
                {
                    j: reference.least_power(radio, payload_bits, len(own), gain(before, n, i, j))
                    for j in own
                }
                for i, own in enumerate(formed)
            ]
            budget_w = radio.max_power_w if power == "capped" else math.inf
            heard = reference.delivered(formed, needed, budget_w, 8)
            sent = [*before.update.message[n], *before.announcement.hostile[n]]

            for i in range(8):
                inputs = [as_gaussian(sent[j], scenario.learner) for j in {i} | heard[i]]
                mean, precision = reference.pooled(inputs)
                loss = reference.mean_loss(
                    mean, WIDTHS, validation.inputs.double(), validation.targets
                )
                power_w = sum(needed[i][j] for j in heard[i])
                dropped = len(formed[i] - heard[i])
                excess = min(max(power_w / radio.max_power_w - 1, 0), 1)
                num_binding += dropped > 0 or excess > 0
                reward = (
                    -min(loss, 5)
                    - weights.delay_weight * dropped
                    - weights.privacy_weight * max(float(info["leakage"][n, i]) - 0.1, 0)
                    - weights.power_weight * excess
                    - 0.3 * min(power_w / radio.max_power_w, 2)
                )
                assert float(rewards[n, i]) == pytest.approx(reward, rel=1e-3)
                assert float(info["energy_j"][n, i]) == pytest.approx(
                    power_w * radio.max_delay_s, rel=1e-3
                )
                assert info["dropped_links"][n, i] == dropped
                assert info["byzantine_links"][n, i] == sum(j >= 8 for j in heard[i])
                torch.testing.assert_close(
                    as_gaussian(env.world.update.message[n, i], scenario.learner),
                    trained(mean, precision, scenario.learner, env.world, n, i),
                    rtol=1e-4,
                    atol=1e-5,
                )
    assert num_binding > 2
