"""Each control against a closed form or a plain loop, and the ways to cheat with it."""

import math

import numpy as np
import pytest
import torch
from rule_bench import built_in
from scenarios import tiny

import cflenv
from cflenv.common.tensors import take

ALL = ["weights", "power", "bits", "noise"]
NEUTRAL = {"weights": 1.0, "power": 1.0, "bits": 1.0, "noise": -1.0}
# Two devices that always have a link, if they ask.
PAIR = {"network": {"num_honest": 2, "num_byzantine": 0}, "learner.kind": "sgd"}
ROOMY = {"radio.bandwidth_hz": 1e6}


def started(controls, overrides=None, num_networks=2):
    env = cflenv.batched_env(tiny({"action.controls": controls} | (overrides or {})), num_networks)
    env.reset(0)
    return env


def actions(env, scores=1.0, **entries):
    rows, chosen = (env.num_networks, env.num_agents), {"scores": scores} | NEUTRAL | entries
    columns = [
        torch.as_tensor(chosen[name]).expand(*rows, 6 if name in ("scores", "weights") else 1)
        for name in ("scores", *env.scenario.action.controls)
    ]
    return torch.cat(columns, -1)


def per_agent(*values):
    return torch.tensor(values, dtype=torch.float32)[:, None]


def drawn(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1


def test_entries_come_in_a_fixed_order_and_span_each_range():
    settings = {"controls": ALL[::-1], "min_bits": 8, "power_range_db": 20, "max_noise": 0.5}
    scores, choice = (tiny({"action": settings | kind}).action for kind in ({}, {"kind": "choice"}))
    assert choice.space(2).nvec.tolist() == [3, 5, 5, 5, 5]
    for action, rows in [
        (scores, [[-1, 1] + [entry] * 5 for entry in (-7, 0, 1)]),
        (choice, [[2] + [level] * 4 for level in (0, 2, 4)]),
    ]:
        decision = action.decode(torch.tensor([rows]).float(), 2)
        assert decision.scores[0].tolist() == [[-1, 1]] * 3
        assert decision.controls.weights[0].tolist() == [[0, 0], [0.5, 0.5], [1, 1]]
        assert decision.controls.power[0].tolist() == pytest.approx([0.01, 0.1, 1])
        assert decision.controls.bits[0].tolist() == [8, 16, 32]
        assert decision.controls.noise[0].tolist() == [0, 0.25, 0.5]


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"attack": {"kind": "alie", "links": "policy"}},
        {"attack.kind": "ipm", "clock.kind": "event"},
        {"links.kind": "clusters", "privacy": {"clip_norm": 1.0, "noise_multiplier": 0.01}},
    ],
    ids=str,
)
def test_neutral_controls_change_nothing(overrides):
    plain, env = started([], overrides), started(["weights", "bits", "noise"], overrides)
    for scores in drawn(2, 2, env.num_agents, 6) + 0.5:
        torch.testing.assert_close(env.step(actions(env, scores)), plain.step(scores))


def test_link_scores_leave_the_controls_to_the_scenario():
    plain, env, scores = started([]), started(ALL), drawn(2, 8, 6) + 0.5
    step = env.step(env.from_scores(scores))
    assert not step.info.pop("missed_links").any()
    torch.testing.assert_close(step, plain.step(scores), rtol=0, atol=0)


@pytest.mark.parametrize("links", ["threshold", "complete"])
def test_weights_follow_their_neighbors_into_the_mean(links):
    env = started(["weights"], ROOMY | {"links.kind": links, "learner.kind": "sgd"})
    entries, neighbors = 2 * drawn(2, 8, 6), env.world.neighbors.device
    env.step(actions(env, weights=entries))
    (exchange,) = env.evidence.exchanges
    inbox, messages = exchange.received, exchange.received.messages()
    for n, i in np.ndindex(2, 8):
        chosen = (entries[n, i].clamp(-1, 1) + 1) / 2
        weight = dict(zip(neighbors[n, i].tolist(), chosen.tolist(), strict=True))
        pulls, own = [], exchange.own[n, i]
        for slot in inbox.valid[n, i].nonzero().flatten():
            share = weight.get(int(inbox.sender[n, i, slot]), 1)
            assert exchange.outcome.verdict[n, i, slot] == pytest.approx(share)
            pulls += [share * (messages[n, i, slot] - own)] if share else []
        expected = own + sum(pulls) / (len(pulls) + 1)
        torch.testing.assert_close(exchange.outcome.model[n, i], expected)


@pytest.mark.parametrize("rule", sorted(set(built_in(cflenv.Rule)) - {"centerpoint"}))
def test_every_rule_takes_full_weights_as_none(rule):
    overrides = {"aggregation.kind": rule, "privacy.kind": "none", "data.downsample": 14}
    plain, env = started([], overrides, 1), started(["weights"], overrides, 1)
    plain.step(actions(plain)), env.step(actions(env))
    torch.testing.assert_close(env.world.update.start, plain.world.update.start)


@pytest.mark.parametrize(
    ("discard", "entry", "value"), [(False, -1, math.nan), (True, -0.99, 1e17)]
)
def test_weights_let_no_malformed_message_through(discard, entry, value):
    """One of weight 0 is not read, and a small weight does not make a huge one pass."""

    class Filled(cflenv.Attack):
        def broadcast(self, knowledge):
            return torch.full_like(knowledge.messages[:, knowledge.num_honest :], value)

    env = started(
        ["weights"], ROOMY | {"attack": Filled(), "aggregation.discard_malformed": discard}
    )
    hostile = env.world.neighbors.device[:, :8] >= 8
    step = env.step(actions(env, weights=torch.where(hostile, entry, 1.0)))
    del cflenv.Attack.kinds["filled"]
    assert step.info["byzantine_links"].any()
    assert env.evidence.exchanges[0].outcome.model.abs().max() < 1e3


@pytest.mark.parametrize(("num_bands", "bandwidth_hz"), [(None, 3e3), (3, 1e5)])
def test_chosen_power_and_bits_set_the_rate_the_losses_and_the_energy(num_bands, bandwidth_hz):
    overrides = {
        "network.num_byzantine": 0,
        "power.kind": "penalized",
        "radio.num_bands": num_bands,
    }
    env = started(["power", "bits"], overrides | {"radio.bandwidth_hz": bandwidth_hz}, 1)
    world, radio = env.world, env.scenario.radio
    power, bits = drawn(2, 8)
    info = env.step(actions(env, power=power[:, None], bits=bits[:, None])).info

    everyone, band = torch.arange(8).expand(1, 8, 8), torch.arange(8)
    air = env.simulation.physical_layer
    gain = air.gains(everyone, world.motion.position_m, world.random).true[0].double()
    if num_bands:
        band = world.random.integers("band", num_bands, 8)[0]
    total_w = radio.max_power_w * 1000 ** ((power.double() - 1) / 2)
    partners = [
        world.neighbors.device[0, i, world.neighbors.mutual[0, i]].tolist() for i in range(8)
    ]
    on_time = set()
    for i in range(8):
        count, size, energy_j = len(partners[i]), round(2 * 16 ** ((float(bits[i]) + 1) / 2)), 0
        payload = 620 * size + 3 * 32 * (size < 32)
        for j in partners[i]:
            power_w = total_w[i] / gain[i, j] / sum(1 / gain[i, partners[i]])
            others = [m for m in range(8) if m not in (i, j) and band[m] == band[i]]
            noise_w = radio.noise_w + sum(total_w[m] * gain[j, m] for m in others) / count
            delay_s = payload / (
                bandwidth_hz / count * math.log2(1 + power_w * gain[i, j] / noise_w)
            )
            energy_j += power_w * min(delay_s, 0.5)
            on_time |= {(i, j)} if delay_s <= 0.5 else set()
        assert info["energy_j"][0, i] == pytest.approx(float(energy_j), rel=1e-3)
    for i in range(8):
        assert info["missed_links"][0, i] == sum((i, j) not in on_time for j in partners[i])
        assert info["links"][0, i] == sum({(i, j), (j, i)} <= on_time for j in partners[i])
    assert info["missed_links"].any()
    assert info["links"].any()


def test_a_device_that_is_not_heard_hears_nothing_and_pays_in_full():
    """Even if it misses the deadline by a hair."""
    plain = started([], PAIR, 1)
    needed = plain.step(actions(plain)).info["energy_j"][0, 0].item() / (0.5 * 0.01)
    for factor, is_late in [(1.01, 0), (0.99, 1)]:
        env = started(["power"], PAIR | {"action.power_range_db": 100}, 1)
        entry = 1 + math.log10(factor * needed) / 5
        info = env.step(actions(env, power=per_agent(entry, 1))).info
        assert info["links"][0].tolist() == [1 - is_late] * 2
        assert info["reward_delay"][0].tolist() == [-0.5 * is_late, 0]
        assert info["energy_j"][0, 0] == pytest.approx(needed * 0.005, rel=0.02)


def test_an_attacker_that_is_no_agent_keeps_the_least_power():
    far = {"network": {"num_honest": 1, "num_byzantine": 1}, "radio.max_power_w": 1e-12}
    env = started(["power"], far | {"power.kind": "penalized"})
    (phase,) = env.simulation.phases(env.world, torch.ones(2, 1, 6))
    air, world = env.simulation.physical_layer, env.world
    arguments = phase, world.gains, world.motion.position_m, world.random
    power_w = air.transmit(*arguments, power_share=torch.ones(2, 2)).power_w
    assert power_w[:, 1].equal(air.transmit(*arguments).power_w[:, 1])
    assert power_w[:, 0].sum(-1).tolist() == pytest.approx([1e-12] * 2, rel=1e-5, abs=0)


@pytest.mark.parametrize(("key", "kind"), [("links.kind", "clusters"), ("clock.kind", "event")])
def test_power_is_refused_where_a_device_could_hear_without_being_heard(key, kind):
    with pytest.raises(cflenv.ScenarioError, match=f'without being heard; {key} = "{kind}"'):
        tiny({"action.controls": ["power"], key: kind})


def test_each_sender_is_rounded_as_a_scenario_of_its_bits_would_round_it():
    env = started(["bits"], PAIR | ROOMY)
    env.step(actions(env, bits=per_agent(-0.5, 1)))
    for device, bits in enumerate([4, 32]):
        fixed = started([], PAIR | ROOMY | {"radio.bits_per_value": bits})
        fixed.step(actions(fixed))
        sent, expected = (each.evidence.exchanges[0].inbox.pool[:, device] for each in (env, fixed))
        assert sent.equal(expected)


@pytest.mark.parametrize("worst", [{"bits": -1.0}, {"noise": 1.0}], ids=str)
def test_a_sender_keeps_no_better_model_than_it_gives(worst):
    env = started(list(worst), PAIR | ROOMY)
    trained = env.world.update.message
    # Only the first network has a link.
    env.step(actions(env, per_agent(1, -1)[..., None], **worst))
    models = env.world.update.start
    assert not torch.allclose(models[0, 0], trained[0].mean(0), atol=1e-3)
    torch.testing.assert_close(models[0, 0], models[0, 1])
    assert models[1].equal(trained[1])


def test_noise_has_its_deviation_and_the_leakage_score_sees_it():
    leakages = []
    for entry, deviation in [(-1, 0), (-0.5, 0.025), (1, 0.1)]:
        env = started(["noise"], PAIR | ROOMY | {"action.max_noise": 0.1}, 8)
        trained = env.world.update.message
        leakages.append(env.step(actions(env, noise=per_agent(entry, -1))).info["leakage"].mean(0))
        noise = env.evidence.exchanges[0].inbox.pool - trained
        assert noise[:, 0].std() == pytest.approx(deviation, rel=0.06)  # 4 standard errors
        assert not noise[:, 1].any()
    noisy, quiet = torch.stack(leakages).T
    assert (noisy.diff() < -0.01).all()
    assert not quiet.diff().any()


def test_chosen_noise_earns_no_epsilon_and_cannot_undercut_the_scenarios():
    private = {"privacy": {"clip_norm": 1.0, "noise_multiplier": 1.0}}
    env = started(["noise"], PAIR | ROOMY | private)
    assert cflenv.epsilon(tiny({"action.controls": ["noise"]})) == math.inf
    assert cflenv.epsilon(env.scenario) == cflenv.epsilon(tiny(private)) < math.inf
    released = env.world.update.message
    env.step(actions(env, noise=-100.0))
    assert env.evidence.exchanges[0].inbox.pool.equal(released)


def test_a_compromised_agent_cannot_tell_by_its_controls():
    shared = {"power.battery_j": 0.002}
    compromised = started(ALL, shared | {"attack": {"kind": "none", "links": "policy"}})
    honest = started(ALL, shared | {"network": {"num_honest": 12, "num_byzantine": 0}})
    rows = honest.world.device_id
    for given in drawn(3, 2, 12, 15) + 0.5:
        seen, rewards, *_ = compromised.step(given)
        expected, expected_rewards, *_ = honest.step(take(given, rows))
        torch.testing.assert_close({key: take(each, rows) for key, each in seen.items()}, expected)
        torch.testing.assert_close(take(rewards, rows), expected_rewards)


@pytest.mark.parametrize("attack", ["random", "ipm"])
def test_hostile_messages_pass_through_their_senders_bits_and_noise(attack):
    def hostile(**entries):
        settings = {"attack": {"kind": attack, "links": "policy"}, "learner.kind": "sgd"}
        env = started(["bits", "noise"], settings | ROOMY)
        # Only the compromised agents choose, so that the attack aims as before.
        is_compromised = (env.world.device_id.argsort() >= 8)[..., None]
        env.step(torch.where(is_compromised, actions(env, **entries), actions(env)))
        inbox = env.evidence.exchanges[0].received.of(slice(8))
        return inbox.messages()[inbox.valid & (inbox.sender >= 8)]

    assert (hostile(noise=1.0) - hostile()).std() == pytest.approx(0.02, rel=0.1)
    assert {len(each[:256].unique()) for each in hostile(bits=-1.0, noise=1.0)} == {3}
