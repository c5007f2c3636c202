import itertools

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenarios import tiny, tiny_task

import cflenv
from cflenv.envs.conversion import to_rows
from cflenv.experiments import CHALLENGE, benchmark, evaluate
from cflenv.experiments.evaluation.rollout import play
from cflenv.network.graph import nearest_neighbors
from cflenv.policies import Baseline
from cflenv.policies.baselines.matching import greedy_matching
from cflenv.policies.baselines.scheduling import Interference, schedule


def baseline(kind, **settings):
    return Baseline.build({"kind": kind, **settings})


def random_peers(size, k, generator):
    places, present = torch.rand(1, size, 2, generator=generator), torch.ones(1, size).bool()
    return nearest_neighbors(1000 * places, present, torch.arange(size)[None], k)


def pairs(peers, slots):
    return {(i, int(peers.device[0, i, slot])) for i, slot in slots[0].nonzero().tolist()}


@given(st.integers(2, 15), st.integers(1, 5), st.integers(0, 999), st.booleans())
def test_the_matching_is_the_greedy_one(size, k, seed, is_tied):
    generator = torch.Generator().manual_seed(seed)
    peers, worth = random_peers(size, k, generator), torch.rand(1, size, k, generator=generator)
    worth = torch.where(worth < 0.1, -torch.inf, worth * (not is_tied))
    of_end = {
        (i, int(peers.device[0, i, s])): worth[0, i, s]
        for i, s in peers.mutual[0].nonzero().tolist()
    }
    of_link = {(i, j): float(each + of_end[j, i]) for (i, j), each in of_end.items() if i < j}
    expected, taken = set(), set()
    for link in sorted(of_link, key=lambda link: (-of_link[link], link)):
        if of_link[link] > -np.inf and not taken & {*link}:
            taken |= {*link}
            expected |= {link, link[::-1]}
    assert pairs(peers, greedy_matching(peers, worth)) == expected


@given(st.integers(2, 7), st.integers(0, 999))
def test_no_single_move_improves_a_schedule(size, seed):
    generator, k, options = torch.Generator().manual_seed(seed), 3, torch.tensor([0.1, 1.0])
    peers = random_peers(size, k, generator)
    other, rows = peers.device[0], torch.arange(size)
    is_third = (rows != rows[:, None, None]) & (rows != other[..., None])
    crosstalk = 0.5 * torch.rand(1, size, k, size, generator=generator) * is_third
    noise, worth = 0.2 * torch.rand(2, 1, size, k, generator=generator) + 0.01

    def quality(sinr):
        return torch.where(sinr >= 1, sinr.log1p(), -1e3)

    def total(links):
        power = {i: options[option] for (i, _), option in links.items()}
        found = 0.0
        for (i, j), option in links.items():
            slot = other[i].tolist().index(j)
            heard = noise[0, i, slot] + sum(p * crosstalk[0, i, slot, m] for m, p in power.items())
            found += worth[0, i, slot] * quality(power[i] / heard) - 0.02 * option
        return found

    powers, prices = options.expand(1, size, k, 2), torch.tensor([0, 0.02])
    asks, option, _ = schedule(
        peers, worth, powers, prices, Interference(noise, crosstalk), quality
    )
    links = {(i, j): int(option[0, i]) for i, j in pairs(peers, asks)}
    assert all(links[j, i] == each for (i, j), each in links.items())
    busy = {i for i, _ in links}
    for (i, j), each in itertools.product(pairs(peers, peers.mutual), range(2)):
        if (i, j) in links or not busy & {i, j}:
            assert total(links | {(i, j): each, (j, i): each}) < total(links) + 2e-4


@pytest.mark.parametrize("name", CHALLENGE)
def test_every_link_that_the_planner_asks_for_forms_arrives_and_is_honest(name):
    found = evaluate("planner", tiny_task(name), range(4)).mean(numeric_only=True)
    assert found["links"] > 0.3
    for measure in ("reward_requests", "reward_delay", "byzantine_links"):
        assert found[measure] == 0
    assert found["privileged"]


def test_devices_that_see_the_whole_network_agree_on_their_matching():
    scenario = tiny_task("matching", {"observation.num_hops": 8})
    local, one_hop = (evaluate(kind, scenario, range(4)) for kind in ("local_matching", "pairing"))
    assert (local["reward_requests"] == 0).all()
    assert (one_hop["reward_requests"] < 0).all()


@pytest.mark.parametrize("kind", ["pairing", "local_matching"])
def test_the_heuristics_read_one_row_at_a_time(kind):
    env = cflenv.batched_env(tiny_task("crowded"), 2)
    act, seen = baseline(kind).begin(env), to_rows(env.reset(0))
    order = np.random.default_rng(0).permutation(16)
    assert torch.equal(act(seen)[order], act({key: each[order] for key, each in seen.items()}))


def test_relayed_records_spare_devices_the_first_contact_with_an_attacker():
    attacked = {"vary": {}, "attack.kind": "random", "network.num_byzantine": 3, "num_rounds": 20}
    scenario = tiny_task("wild", attacked)
    found = [evaluate(baseline(kind), scenario, range(4)) for kind in ("pairing", "local_matching")]
    alone, told = (each["byzantine_links"].sum() / each["links"].sum() for each in found)
    assert told < 0.6 * alone


@pytest.mark.parametrize(("repeat_from_links", "repeats"), [(33, False), (1, True)])
def test_rotation_lets_its_pause_pass(repeat_from_links, repeats):
    policy = baseline(
        "rotation", num_links=1, repeat_from_links=repeat_from_links, novelty_weight=0
    )
    last_met, gaps = {}, []
    for round, (env, _) in enumerate(play(policy, tiny({"num_rounds": 15}), [0])):
        inbox = env.evidence.exchanges[0].inbox
        for i, slot in inbox.valid[0, :8].nonzero().tolist():
            link = i, int(inbox.sender[0, i, slot])
            gaps.append(round - last_met.get(link, -99))
            last_met[link] = round
    assert min(gaps) == (1 if repeats else 5)


def test_the_round_number_alone_finds_few_partners():
    """Were slots sorted by distance, always asking the first would link 62% of the devices."""
    found = evaluate(lambda seen: np.ones(len(seen["mutual"]), int), tiny_task(), range(20))
    assert found["links"].mean() < 0.25


def test_challenge_stands_for_its_tasks_each_with_the_baselines_that_suit_it():
    results = benchmark([], ["challenge"], seeds=[0], overrides={"num_rounds": 1}, tune=False)
    lineups = results.summary.groupby("scenario", sort=False)["policy"].agg(set)
    assert tuple(lineups.index) == CHALLENGE
    for lineup in lineups:
        assert {"planner", "local_matching", "pairing", "no_links"} <= lineup
        assert not lineup & {"oracle", "clustered"}


@pytest.mark.parametrize("kind", ["planner", "pairing"])
def test_a_baseline_for_one_partner_says_so_elsewhere(kind):
    with pytest.raises(ValueError, match=r'needs action\.kind = "choice"'):
        evaluate(kind, tiny(), [0])
