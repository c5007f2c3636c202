"""Each attack against its definition, on hand-made models and in short episodes."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from rule_bench import BYZFL, built_in, run_rule
from torch.nn.functional import pad

import cflenv
from cflenv.attacks import Attack, Knowledge
from cflenv.common.randomness import Random
from cflenv.common.types import Batch, Inbox
from cflenv.experiments import evaluate
from cflenv.learning.learners import Bayes
from cflenv.learning.optimizers import Sgd

HONEST = torch.tensor(BYZFL["inputs"][:5])
RANDOM = Random(torch.tensor([1]), torch.tensor([0]))
TINY = {"data.downsample": 7, "model.hidden": [3], "privacy.kind": "none", "num_rounds": 6}


def knowledge_of(messages, codec=None, absent=()):
    """Five honest devices and two attackers that all started from 0."""
    messages = torch.cat([messages, messages[:2] / 2])
    present = torch.tensor([[device not in absent for device in range(7)]])
    return Knowledge(
        messages[None], 0 * messages[None], present, 5, 2, codec or Sgd(), RANDOM, None
    )


def attacked_inbox(table, knowledge, rule=None, ring=False):
    """Each honest device hears both attackers, and all the others or the two beside it."""
    attack, own = Attack.build(table), knowledge.honest
    steps = torch.tensor([1, -1] if ring else [1, 2, 3, 4])
    sender = torch.cat([(torch.arange(5)[:, None] + steps) % 5, torch.tensor([[5, 6]] * 5)], 1)[
        None
    ]
    pool = torch.cat([own, attack.broadcast(knowledge)], 1)
    inbox = Inbox(pool, sender, sender, 0 * sender, knowledge.present[0, sender])
    return tailored(attack, knowledge, inbox, rule)


def tailored(attack, knowledge, inbox, rule=None):
    """The attackers' own inboxes are empty."""
    slots = (inbox.row, inbox.sender, inbox.age, inbox.valid)
    inbox = Inbox(inbox.pool, *(pad(each, (0, 0, 0, 2)) for each in slots))
    probe = partial(run_rule, rule, knowledge.messages)
    return attack.tailor(knowledge, inbox, inbox.sender >= 5, probe).of(slice(5))


def sent(table, messages=HONEST, rule=None, ring=False, **known):
    """What each honest device gets from the last attacker."""
    return attacked_inbox(table, knowledge_of(messages, **known), rule, ring).messages()[0, :, -1]


@pytest.mark.parametrize("kind", ["ipm", "alie", "sign_flip"])
def test_attack_agrees_with_byzfl(kind):
    torch.testing.assert_close(sent({"kind": kind}), torch.tensor(BYZFL[kind]).expand(5, -1))


@pytest.mark.parametrize("kind", ["ipm", "sign_flip"])
def test_a_forged_update_is_added_to_its_anchor(kind):
    start = torch.arange(21.0).view(1, 7, 3)
    knowledge = replace(knowledge_of(HONEST + start[0, :5]), start=start)
    forged = -{"ipm": 2, "sign_flip": 1}[kind] * HONEST.mean(0)
    on_victims = attacked_inbox({"kind": kind}, knowledge).messages()[0, :, -2:]
    torch.testing.assert_close(on_victims, (start[0, :5, None] + forged).expand(5, 2, 3))
    on_own = attacked_inbox({"kind": kind}, replace(knowledge, anchor="own")).messages()[0, :, -2:]
    torch.testing.assert_close(on_own, (start[0, 5:] + forged).expand(5, 2, 3))


@pytest.mark.parametrize("direction", ["mean", "sign", "deviation"])
def test_min_max_and_min_sum_go_exactly_to_their_bounds(direction):
    mean, between = HONEST.mean(0), torch.cdist(HONEST, HONEST)
    wanted = {"mean": mean, "sign": mean.sign(), "deviation": HONEST.std(0)}[direction]
    for kind, measure in ("min_max", lambda d: d.amax(-1)), ("min_sum", lambda d: (d**2).sum(-1)):
        message = sent({"kind": kind, "direction": direction})[0]
        torch.testing.assert_close(measure((HONEST - message).norm(dim=-1)), measure(between).max())
        assert torch.cosine_similarity(mean - message, wanted, 0) == pytest.approx(1, abs=1e-5)


def test_fang_lies_outside_the_range_against_the_update():
    honest = torch.tensor([[1.0, -1.0, -1.0, 1.0]] + [[3.0, -3.0, 3.0, -3.0]] * 4)
    message = sent({"kind": "fang"}, honest)[0]
    assert (message >= torch.tensor([0.5, -1, -2, 1])).all()
    assert (message <= torch.tensor([1, -0.5, -1, 2])).all()


def test_fang_krum_is_chosen_by_krum_and_opposes_the_update():
    honest = torch.randn(5, 200, generator=torch.Generator().manual_seed(0)) + 0.1
    krum = {"kind": "krum", "max_byzantine": 2}
    inbox = attacked_inbox({"kind": "fang_krum"}, knowledge_of(honest), krum)
    models = run_rule(krum, honest[None], inbox).model[0]
    assert torch.equal(models.sign(), -honest.mean(0).sign().expand(5, -1))
    assert models.abs().min() > 0.3


def test_a_search_finds_the_edge_of_what_a_rule_accepts():
    rule, honest = {"kind": "balance", "gamma": 2.0}, 1 + HONEST / 100
    table = {"kind": "ipm", "strength": 0.1, "search": True, "num_trials": 12}
    gaps = (sent(table, honest, rule) - honest).norm(dim=-1) / honest.norm(dim=-1)
    assert ((gaps > 1.99) & (gaps <= 2)).all()


def test_dissensus_cancels_gossip():
    inbox = attacked_inbox({"kind": "dissensus"}, knowledge_of(HONEST), ring=True)
    torch.testing.assert_close(run_rule({"kind": "mean"}, HONEST[None], inbox).model[0], HONEST)


def test_spectral_follows_the_fiedler_vector():
    # Without its last device the ring is a path of four, whose modes are cosines.
    mode = torch.tensor([*np.cos(np.pi * (np.arange(4) + 0.5) / 4) / np.sqrt(2), 0]).float()
    knowledge = knowledge_of(HONEST, absent=[4])
    attack = Attack.build({"kind": "spectral", "search": False, "strength": 3})
    inbox = attacked_inbox({"kind": "random"}, knowledge, ring=True)
    inbox = inbox.only(knowledge.present[:, :5, None])
    messages = tailored(attack, knowledge, inbox).messages()[0, :4, -1]
    torch.testing.assert_close(messages, (HONEST + 3 * mode[:, None] * (mode @ HONEST))[:4])


def test_spectral_pushes_the_components_of_a_disconnected_graph_apart():
    # The components are {0, 1}, {2, 3} and {4}.
    sender = torch.tensor([[[1, 5], [0, 5], [3, 5], [2, 5], [6, 5]]])
    knowledge = knowledge_of(HONEST)
    inbox = Inbox(knowledge.messages, sender, sender, 0 * sender, sender >= 0)
    attack = Attack.build({"kind": "spectral", "search": False, "strength": 3})
    means = torch.stack([HONEST[rows].mean(0) for rows in ([0, 1], [0, 1], [2, 3], [2, 3], [4])])
    messages = tailored(attack, knowledge, inbox).messages()[0, :, -1]
    torch.testing.assert_close(messages, HONEST + 3 * (means - HONEST.mean(0)))


def test_mimic_copies_a_device_that_is_present():
    assert torch.equal(sent({"kind": "mimic", "target": 1})[0], HONEST[1])
    assert torch.equal(sent({"kind": "mimic", "target": 1}, absent=[0])[0], HONEST[2])


def test_gaussian_scatters_around_the_mean():
    noise = sent({"kind": "gaussian", "scale": 2}, torch.full((5, 10_000), 7.0))[0] - 7
    assert (noise.mean(), noise.std()) == pytest.approx((0, 2), abs=0.08)


@pytest.mark.parametrize("kind", ["alie", "ipm", "min_max", "min_sum", "fang", "sign_flip"])
def test_absent_devices_are_not_counted(kind):
    stale = torch.cat([HONEST[:4], torch.full((1, 3), 99.0)])
    results = [sent({"kind": kind}, honest, absent=[4]) for honest in (HONEST, stale)]
    torch.testing.assert_close(*results)


def test_overconfident_takes_over_the_pool_with_a_plausible_mean():
    bayes = Bayes()
    message = sent({"kind": "overconfident"}, bayes.encode(HONEST), codec=bayes)[0]
    torch.testing.assert_close(bayes.weights(message), HONEST.mean(0))
    torch.testing.assert_close(bayes.precision(message), torch.full((3,), 1e7))


def test_poisoned_batches():
    batch = Batch(torch.zeros(1, 1, 4, 16), torch.eye(10)[[1, 2, 3, 4]][None, None])
    flipped = Attack.build({"kind": "label_flip"}).poison(batch, (1, 4, 4), RANDOM)
    assert flipped.targets.argmax(-1).flatten().tolist() == [8, 7, 6, 5]
    backdoor = Attack.build({"kind": "backdoor", "target": 9, "patch_size": 2})
    stamped = backdoor.poison(batch, (1, 4, 4), RANDOM)
    assert stamped.targets.argmax(-1).flatten().tolist() == [1, 9, 3, 9]
    assert stamped.inputs[0, 0, 1].nonzero().flatten().tolist() == [0, 1, 4, 5]
    assert not stamped.inputs[0, 0, 0].any()


def test_backdoor_success_leaves_out_the_target_class():
    # The model answers 0 if both the patch and the last pixel are lit, and else 1.
    test = Batch(torch.zeros(5, 16), torch.eye(2)[[0, 1, 1, 1, 1]])
    test.inputs[:2, -1] = 1

    def outputs(images):
        return torch.stack([images[:, 0] * images[:, -1], torch.full((len(images),), 0.5)], -1)

    metrics = Attack.build({"kind": "backdoor"}).metrics(outputs, test, (1, 4, 4))
    assert metrics["backdoor_success"] == 0.25


def exchanges(attack, num_networks=1, **overrides):
    """The log of each round on a complete graph."""
    fixed = {"attack": attack, "links.kind": "complete", "power.kind": "penalized"}
    env = cflenv.batched_env(cflenv.load_scenario("small", TINY | fixed | overrides), num_networks)
    env.reset(0)
    for _ in range(env.scenario.num_rounds):
        env.step(torch.zeros(num_networks, 8, 6))
        yield env.evidence.exchanges[0]


def hostile_messages(exchange):
    """``[networks, attackers, values]``, as the first device got them."""
    inbox = exchange.received
    slots = inbox.sender[:, 0].argsort()[:, -4:]
    return inbox.messages()[:, 0].take_along_dim(slots[..., None], 1)


@pytest.mark.parametrize("kind", built_in(Attack))
def test_only_non_finite_sends_malformed_messages(kind):
    for exchange in exchanges({"kind": kind}, **{"aggregation.kind": "oracle", "num_rounds": 3}):
        assert (Bayes().well_formed(hostile_messages(exchange)) == (kind != "non_finite")).all()


@pytest.mark.parametrize("kind", ["sign_flip", "dissensus"])
def test_an_attack_starts_late_and_comes_and_goes(kind):
    table = {"kind": kind, "start_round": 1, "active_rounds": 2, "quiet_rounds": 2}
    behaved = [torch.equal(hostile_messages(each), each.own[:, 8:]) for each in exchanges(table)]
    assert behaved == [True, False, False, True, True, False]


def test_a_forged_loss_looks_honest():
    def reported(kind):
        scenario = cflenv.load_scenario("small", {"attack.reported_loss": kind})
        env = cflenv.batched_env(scenario, 4)
        env.reset(0)
        loss = env.world.announcement.loss
        return loss[:, 8:].mean() / loss[:, :8].mean()

    assert reported("true") > 3
    assert reported("forged") == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("per", ["attacker", "episode"])
def test_mixed_deals_out_its_attacks(per):
    table = {"kind": "mixed", "attacks": ["non_finite", "ipm"], "per": per}
    rounds = [Bayes().well_formed(hostile_messages(each)) for each in exchanges(table, 8)]
    assert all(torch.equal(each, rounds[0]) for each in rounds)
    assert set(rounds[0].sum(1).tolist()) == ({2} if per == "attacker" else {0, 4})


def test_nested_settings_survive_a_file(tmp_path):
    adaptive = {"kind": "adaptive", "payload": {"kind": "alie", "strength": 3}}
    attack = {"kind": "mixed", "attacks": ["mimic", adaptive], "start_round": 5}
    rule = {"kind": "krum", "before": ["arc", "nnm"], "too_few": "lower_b"}
    scenario = cflenv.load_scenario("small", {"attack": attack, "aggregation": rule})
    scenario.save(tmp_path / "mix.toml")
    loaded = cflenv.load_scenario(tmp_path / "mix.toml")
    assert loaded == scenario
    assert loaded.attack.attacks[1].payload.strength == 3
    assert loaded.override({"aggregation.kind": "median"}).aggregation.before == ("arc", "nnm")


@pytest.mark.parametrize(
    ("preset", "attack", "message"),
    [
        ("small", {"kind": "mixed", "attacks": []}, "at least 1"),
        ("small", {"kind": "mixed", "attacks": ["alei"]}, "did you mean 'alie'"),
        ("small", {"kind": "mixed", "attacks": [3]}, "the kind or the table"),
        ("small", {"kind": "mixed", "attacks": [{"kind": "ipm", "start_round": 3}]}, "as a whole"),
        ("small", {"kind": "adaptive", "payload": "mimic"}, "must be one of"),
        ("small", {"kind": "backdoor", "target": 10}, "not one of 10 classes"),
        ("odeyomi", {"kind": "backdoor"}, "needs images"),
    ],
)
def test_bad_settings_are_named(preset, attack, message):
    with pytest.raises(ValueError, match=message):
        cflenv.batched_env(cflenv.load_scenario(preset, {"attack": attack})).reset(0)


def test_a_backdoor_without_attackers_still_needs_images():
    overrides = {"attack.kind": "backdoor", "network.num_byzantine": 0, "num_rounds": 1}
    with pytest.raises(ValueError, match="needs images"):
        evaluate("nearest", cflenv.load_scenario("odeyomi", overrides), [0])


def test_an_attack_may_define_any_one_hook(monkeypatch):
    monkeypatch.setattr(Attack, "kinds", dict(Attack.kinds))

    class OnlyPoison(Attack):
        def poison(self, batch, input_shape, random):
            return Batch(batch.inputs, batch.targets.flip(-1))

    class OnlyTailor(Attack):
        def tailor(self, knowledge, inbox, attacked, probe):
            return inbox.only(~attacked)

    def loss(overrides):
        scenario = cflenv.load_scenario("small", TINY | overrides)
        return evaluate("nearest", scenario, [0])["loss"].item()

    assert loss({"attack": OnlyPoison()}) == loss({"attack.kind": "label_flip"})
    assert loss({"attack": OnlyTailor()}) == pytest.approx(loss({"aggregation.kind": "oracle"}))
