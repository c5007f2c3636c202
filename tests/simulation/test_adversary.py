"""Attackers carry no mark but their attack."""

import gymnasium
import numpy as np
import pytest
import torch
from rule_bench import built_in
from scenarios import tiny

import cflenv
from cflenv.attacks import Attack
from cflenv.common.tensors import take
from cflenv.learning.learners import Bayes
from cflenv.network.quantization import BUCKET_SIZE

COMPLETE = {"links.kind": "complete", "power.kind": "penalized", "privacy.kind": "none"}
# These two are attacks on the precisions.
FORGING_WEIGHTS = sorted(set(built_in(Attack)) - {"non_finite", "overconfident"})


def played(overrides, num_rounds=2):
    """The last round's environment, the state before it, and its exchange."""
    env = cflenv.batched_env(tiny(COMPLETE | overrides), 2)
    env.reset(0)
    for _ in range(num_rounds):
        before = env.world
        env.step(torch.zeros(2, env.num_agents, 6))
    return env, before, env.evidence.exchanges[0]


def from_attackers(exchange):
    """The messages that honest devices got from attackers, and the benign ones of their senders."""
    inbox = exchange.received.of(slice(8))
    hostile = inbox.valid & (inbox.sender >= 8)
    assert hostile.sum() == 2 * 8 * 4
    return inbox.messages()[hostile], take(exchange.own, inbox.sender)[hostile]


@pytest.mark.parametrize("anchor", ["victim", "own"])
@pytest.mark.parametrize("kind", FORGING_WEIGHTS)
def test_attackers_send_their_benign_precisions_and_loss(kind, anchor):
    attack = {"kind": kind, "anchor": anchor, "reported_loss": "forged", "links": "policy"}
    _, before, exchange = played({"attack": attack, "aggregation.kind": "oracle"})
    sent, benign = from_attackers(exchange)
    assert torch.equal(Bayes().precision(sent), Bayes().precision(benign))
    reported, trained = before.announcement.loss, before.update.loss
    level = trained[:, :8].mean(1, keepdim=True) / trained[:, 8:].mean(1, keepdim=True)
    forged = torch.cat([trained[:, :8], level * trained[:, 8:]], 1)
    torch.testing.assert_close(reported, trained if kind == "none" else forged)


@pytest.mark.parametrize("kind", FORGING_WEIGHTS)
def test_no_two_senders_have_the_same_precisions(kind):
    _, _, exchange = played({"attack.kind": kind, "aggregation.kind": "oracle"})
    inputs = torch.cat([exchange.own[:, :8, None], exchange.received.messages()[:, :8]], 2)
    for precisions in Bayes().precision(inputs).flatten(0, 1):
        assert len(precisions.unique(dim=0)) == 12


@pytest.mark.parametrize("kind", ["gaussian", "ipm", "label_flip", "adaptive"])
def test_hostile_messages_are_rounded(kind):
    sent, _ = from_attackers(played({"attack.kind": kind, "radio.bits_per_value": 3})[2])
    assert all(len(message[:BUCKET_SIZE].unique()) <= 7 for message in sent)


@pytest.mark.parametrize("kind", ["ipm", "mimic"])
def test_hostile_messages_get_their_senders_noise(kind):
    noisy = {"privacy.clip_norm": 1.0, "privacy.noise_multiplier": 0.01, "learner.kind": "sgd"}
    _, before, exchange = played(noisy | {"attack.kind": kind}, num_rounds=1)
    update, inbox = before.update, exchange.received
    mean_update = (update.message - update.start)[:, :8].mean(1, keepdim=True)
    forged = update.start[:, :1] - 2 * mean_update if kind == "ipm" else update.message[:, :1]
    hostile = inbox.sender[:, 0] >= 8
    noise = take(update.noise, inbox.sender[:, 0])[hostile]
    torch.testing.assert_close((inbox.messages()[:, 0] - forged)[hostile], noise)
    assert noise.std() == pytest.approx(0.01, rel=0.1)


@pytest.mark.parametrize("report", ["true", "forged"])
def test_attackers_losses_get_noise(report):
    noisy = {"privacy.clip_norm": 1.0, "privacy.noise_multiplier": 1000.0}
    env = cflenv.batched_env(tiny(noisy | {"attack.reported_loss": report}), 32)
    env.reset(0)
    loss = env.world.announcement.loss
    assert loss[:, 8:].std() / loss[:, :8].std() == pytest.approx(1, rel=0.3)


@pytest.mark.parametrize("preset", ["stealth", "vehicular", "stragglers", "paper"])
def test_a_compromised_agent_that_does_not_attack_is_an_honest_one(preset):
    """In all that it sees and earns: no budget, battery or rule treats it apart."""
    shared = {"data.downsample": 7, "privacy.kind": "none", "power.battery_j": 0.002}
    compromised, honest = (
        cflenv.batched_env(cflenv.load_scenario(preset, shared | overrides), 2)
        for overrides in (
            {"attack": {"kind": "none", "links": "policy"}},
            {"network": {"num_honest": 12, "num_byzantine": 0}},
        )
    )
    seen, expected = compromised.reset(0), honest.reset(0)
    network, row = torch.arange(2)[:, None], honest.world.device_id
    for scores in torch.randn(4, 2, 12, 6, generator=torch.Generator().manual_seed(0)) + 1:
        torch.testing.assert_close(
            {key: each[network, row] for key, each in seen.items()}, expected
        )
        seen, rewards, *_ = compromised.step(scores)
        expected, expected_rewards, *_ = honest.step(scores[network, row])
        torch.testing.assert_close(rewards[network, row], expected_rewards)


def test_a_compromised_agent_does_not_see_the_loss_of_its_hostile_message():
    env = cflenv.batched_env(tiny({"attack.links": "policy", "attack.scale": 10}), 4)
    loss = env.reset(0)["loss"]
    assert (loss[..., 0] < 1).all()
    assert (loss[..., 1:7] == 1).any()


def test_rows_hide_the_roles_and_results_leave_the_compromised_out():
    scenario = tiny({"attack.links": "policy", "num_rounds": 1})
    env = cflenv.batched_env(scenario, 200)
    env.reset(0)
    info = env.step(torch.ones(200, 12, 6)).info
    honest = info["honest"] > 0
    assert (honest.sum(1) == 8).all()
    assert honest.float().mean(0) == pytest.approx(2 / 3, abs=0.14)  # 4 standard errors
    assert torch.equal(env.state()[:, :-1].view(200, 12, -1)[..., 3] == 0, honest)
    for name in ("accuracy", "links", "reward_loss"):
        torch.testing.assert_close(info[name].mean(1), info[name][honest].view(200, 8).mean(1))

    env.reset(0)
    rewards = env.step(torch.ones(200, 12, 6)).rewards
    team = gymnasium.make("cflenv/CFL-v0", scenario=scenario)
    team.reset(seed=0)
    assert team.step(np.ones((12, 6)))[1] == pytest.approx(
        rewards[0, honest[0]].mean().item(), rel=1e-4
    )
