import copy
import pickle

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from network_helpers import ask, light_env, totals

import cflenv
from cflenv.network.clock import Outbox, Timing
from cflenv.network.events import Event
from cflenv.network.graph import Peers
from cflenv.network.power import Transfer

SLOW = {"clock.kind": "event", "clock.speed_spread": 1.0, "clock.jitter": 0.3}


@pytest.mark.parametrize("links", ["threshold", "clusters", "complete"])
@pytest.mark.parametrize("privacy", ["none", "estimate"])
def test_equal_speeds_give_the_results_of_the_rounds_clock(links, privacy):
    common = {"links.kind": links, "privacy.kind": privacy, "aggregation.kind": "balance"}
    common |= {"num_rounds": 8, "mobility.max_speed_mps": 300, "mobility.min_speed_mps": 100}
    if links == "complete":
        common |= {"power.kind": "penalized", "radio.bandwidth_hz": 2e4}
    rounds = light_env(common)
    events = light_env(common | {"clock.kind": "event", "clock.speed_spread": 0})
    for _ in range(8):
        expected, step = rounds.step(ask(rounds)), events.step(ask(events))
        torch.testing.assert_close(step.observations, expected.observations, rtol=0, atol=0)
        torch.testing.assert_close({key: step.info[key] for key in expected.info}, expected.info)
    assert torch.equal(events.world.update.message, rounds.world.update.message)
    assert expected.info["links"].sum() > 0


def heard_by_second(sends, max_age=2):
    """The first of two devices sends its round's number, given (ready_s, delay_s) or None."""
    clock, timing = Event(max_age=max_age), Timing(1.0, 0.5, 0.5)
    peers = Peers.of(torch.tensor([[[1], [0]]]), torch.ones(1, 2, 1, dtype=torch.bool))
    mail, heard = clock.no_mail(torch.zeros(1, 1), 2, 1), []
    for round, send in enumerate(sends):
        ready_s, delay_s = (torch.tensor([[each, 0.0]]) for each in send or (0.0, 0.0))
        sent = delay_s[..., None] > 0
        transfer = Transfer(sent, ~sent, sent.float(), delay_s[..., None])
        pool = torch.full((1, 2, 1), float(round))
        outbox = Outbox(0, pool, peers, transfer, ready_s, torch.ones(1, 2, dtype=torch.bool))
        delivery, mail = clock(mail, outbox, timing)
        inbox = delivery.inbox
        assert not inbox.valid[0, 0].any()
        message, age = int(inbox.messages()[0, 1, 0, 0]), int(inbox.age[0, 1, 0])
        heard.append((message, age) if inbox.valid[0, 1, 0] else None)
    return heard


@pytest.mark.parametrize(
    ("sends", "heard"),
    [
        ([(0.5, 0.5), (0.6, 0.5), None], [(0, 0), None, (1, 1)]),
        ([(2.2, 0.5), None, None], [None, None, (0, 2)]),
        ([(2.7, 0.5), None, None, None], [None] * 4),
        # Both arrive in the second round, and the newer is kept.
        ([(0.7, 0.5), (0.3, 0.5), None], [None, (1, 0), None]),
        # The radio is busy until 1.8, so the second message arrives at 2.3.
        ([(0.3, 1.5), (0.3, 0.5), None], [None, (0, 1), (1, 1)]),
    ],
)
def test_messages_arrive_when_a_timetable_says(sends, heard):
    assert heard_by_second(sends) == heard


SIXTEENTHS = st.integers(1, 40).map(lambda count: count / 16)


@given(st.lists(st.none() | st.tuples(SIXTEENTHS, SIXTEENTHS), max_size=8), st.integers(0, 3))
def test_the_calendar_agrees_with_a_queue_on_paper(sends, max_age):
    expected, free_s = [None] * len(sends), 0
    for round, send in enumerate(sends):
        if send:
            arrival_s, expiry_s = max(round + send[0], free_s) + send[1], round + 1 + max_age
            free_s = min(arrival_s, expiry_s)
            closing = int(-(-arrival_s // 1)) - 1
            if arrival_s <= expiry_s and closing < len(sends):
                expected[closing] = (round, closing - round)
    assert heard_by_second(sends, max_age) == expected


def test_a_stale_message_is_the_one_that_was_sent_and_its_age_is_observed():
    env, pools, num_stale = light_env(SLOW), [], 0
    for round in range(12):
        step = env.step(ask(env))
        inbox = env.evidence.exchanges[0].inbox
        pools.append(inbox.pool[:, :12])
        messages, neighbors = inbox.messages(), env.world.neighbors
        for network, device, slot in inbox.valid.nonzero().tolist():
            sender, age = (int(each[network, device, slot]) for each in (inbox.sender, inbox.age))
            assert torch.equal(messages[network, device, slot], pools[round - age][network, sender])
            assert (
                inbox.sender[network, device][inbox.valid[network, device]] == sender
            ).sum() == 1
            seen = neighbors.device[network, device] == sender
            if device < 8 and seen.any():
                observed = step.observations["age"][network, device][seen].item()
                assert observed == pytest.approx(age / (age + 1))
                num_stale += age > 0
    assert num_stale > 20


def test_a_device_that_is_still_training_sits_rounds_out():
    env = light_env({"clock.kind": "event", "clock.speed_spread": 0, "clock.compute_s": 2.2})
    steps = [env.step(ask(env)).info for _ in range(7)]
    assert [each["active"].mean().item() for each in steps] == [1, 0, 0, 1, 0, 0, 1]
    assert [bool(each["stale_links"].any()) for each in steps] == [0, 0, 1, 0, 0, 1, 0]


def test_messages_past_the_limit_are_counted_and_never_heard():
    late = {"clock.kind": "event", "clock.speed_spread": 0, "clock.compute_s": 0.9}
    means = totals(light_env(late | {"clock.max_age": 0}), 3)
    assert means["links"] == 0
    assert means["expired_links"] > 1
    assert means["latency_s"] <= 0.1001


def test_an_episode_can_be_copied_and_does_not_depend_on_its_batch():
    together, alone = light_env(SLOW, 3, seed=5), light_env(SLOW, 1, seed=7)
    for _ in range(4):
        together.step(ask(together)), alone.step(ask(alone))
    assert together.world.mail.due_s.isfinite().any()
    together.reset(mask=[True, False, False])
    for env in (copy.deepcopy(alone), pickle.loads(pickle.dumps(alone))):
        twin = copy.deepcopy(together)
        for _ in range(3):
            torch.testing.assert_close(
                env.step(ask(env)).rewards[0], twin.step(ask(twin)).rewards[2]
            )


def test_the_rounds_clock_refuses_training_that_cannot_fit():
    with pytest.raises(ValueError, match=r"do not fit in network\.round_s"):
        cflenv.batched_env(cflenv.load_scenario("small", {"clock.compute_s": 0.8}))


OPTIONS = [
    SLOW,
    {"clock.kind": "event", "clock.max_age": 0},
    {"links.kind": "clusters"},
    {"links.kind": "complete"},
    {"channel.kind": "rician", "channel.doppler_hz": 50, "channel.estimate_age_s": 0.002},
    {"channel.shadowing_db": 12, "channel.path_loss_exponent": 9},
    {"radio.num_bands": 2, "radio.bits_per_value": 2},
    {"power.battery_j": 0.002, "power.compute_w": 0.001},
    {"network.mean_online_s": 2, "network.mean_offline_s": 5},
    {"network.num_honest": 1, "network.num_byzantine": 0},
    {"network.radius_m": 0},
    {"mobility.kind": "manhattan"},
    {"attack.start_round": 2},
    {"power.kind": "penalized"},
]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(OPTIONS), min_size=2, max_size=6))
def test_any_mix_of_options_keeps_observations_in_bounds_and_results_finite(options):
    env = light_env({key: value for option in options for key, value in option.items()}, 2)
    for _ in range(4):
        step = env.step(ask(env, 6))
        for key, space in env.observation_space.items():
            assert space.low.min() <= step.observations[key].min(), key
            assert step.observations[key].max() <= space.high.max(), key
        assert all(value.isfinite().all() for value in (step.rewards, *step.info.values()))
