import itertools
from dataclasses import astuple

import pytest
import reference
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenarios import tiny
from scipy import stats

import cflenv
from cflenv import kernels
from cflenv.common.neighbor_table import NeighborTable
from cflenv.network import graph, two_hop


@given(st.integers(1, 20), st.integers(0, 5), st.integers(1, 7), st.integers(0, 99))
@pytest.mark.usefixtures("both_forms")
def test_the_graph_is_the_two_hop_nearest_neighbor_graph(num_honest, num_byzantine, k, seed):
    network = {"num_honest": num_honest, "num_byzantine": num_byzantine, "num_neighbors": k}
    env = cflenv.batched_env(tiny({"network": network}))
    seen = {key: value[0] for key, value in env.reset(seed).items()}
    places = env.world.motion.position_m[0]
    near = reference.neighbors(places.tolist(), k)
    for i in range(num_honest):
        nodes = list(dict.fromkeys([i, *near[i], *(far for j in near[i] for far in near[j])]))
        real = seen["mask"][i].bool()
        assert real.tolist() == [node < len(nodes) for node in range(1 + k + k * k)]
        torch.testing.assert_close(seen["position"][i, real], (places[nodes] - places[i]) / 1000)
        edges = {(nodes[a], nodes[b]) for a, b in seen["adjacency"][i].nonzero().tolist()}
        assert edges == {(a, b) for a in [i, *near[i]] for b in near[a]}
        padding = k - len(near[i])
        assert seen["mutual"][i].tolist() == [i in near[j] for j in near[i]] + [0] * padding
        assert (
            seen["neighbor_id"][i].tolist()
            == env.world.device_id[0, near[i]].tolist() + [-1] * padding
        )
        assert not seen["loss"][i, ~real].any()


def test_the_record_follows_the_neighbor_and_not_the_slot():
    fast = {"num_rounds": 12, "mobility": {"min_speed_mps": 200, "max_speed_mps": 300}}
    env = cflenv.batched_env(tiny(fast))
    env.reset(0)
    generator, last_heard = torch.Generator().manual_seed(0), {}
    for round in range(12):
        seen = env.step(torch.rand(1, 8, 6, generator=generator) - 0.4).observations
        exchange = env.evidence.exchanges[0]
        for i, slot in exchange.inbox.valid[0, :8].nonzero().tolist():
            sender = exchange.inbox.sender[0, i, slot]
            own, message = exchange.own[0, i], exchange.inbox.pool[0, sender]
            gap = (own - message).norm()
            last_heard[i, int(env.world.device_id[0, sender])] = (
                round,
                float(gap / (gap + own.norm())),
            )
        for i in range(8):
            for slot, name in enumerate(seen["neighbor_id"][0, i].tolist()):
                when, distance = last_heard.get((i, name), (-torch.inf, 0))
                assert seen["linked"][0, i, slot] == (when == round)
                assert seen["recency"][0, i, slot] == pytest.approx(10 / (10 + round - when))
                assert seen["distance"][0, i, slot] == pytest.approx(distance, abs=1e-5)


def test_the_usual_loss_follows_a_neighbor_while_it_stays_near():
    fast = {"mobility.min_speed_mps": 100.0, "mobility.max_speed_mps": 300.0, "num_rounds": 8}
    env = cflenv.batched_env(tiny(fast))
    seen, usual, num_newcomers = env.reset(0), {}, 0
    for _ in range(8):
        last, usual = usual, {}
        for i, slot in itertools.product(range(8), range(6)):
            pair, loss = (
                (i, int(seen["neighbor_id"][0, i, slot])),
                float(seen["loss"][0, i, 1 + slot]),
            )
            usual[pair] = 0.8 * last.get(pair, loss) + 0.2 * loss
            num_newcomers += pair not in last
            assert seen["usual_loss"][0, i, slot] == pytest.approx(usual[pair], abs=1e-6)
        seen = env.step(-torch.ones(1, 8, 6)).observations
    assert 48 < num_newcomers < 200


def test_acceptance_is_a_running_mean_of_each_neighbors_verdicts():
    attack = {"attack.start_round": 12, "attack.scale": 3.0, "aggregation.kind": "balance"}
    env = cflenv.batched_env(tiny({"num_rounds": 16, **attack}))
    env.reset(0)
    record = {}
    for _ in range(16):
        seen = env.step(torch.linspace(1, -1, 6).expand(1, 8, 6)).observations
        exchange = env.evidence.exchanges[0]
        for i, slot in exchange.inbox.valid[0, :8].nonzero().tolist():
            pair = i, int(env.world.device_id[0, exchange.inbox.sender[0, i, slot]])
            count, mean = record.get(pair, (0, 0))
            verdict = float(exchange.outcome.verdict[0, i, slot])
            record[pair] = count + 1, mean + (verdict - mean) / min(count + 1, 10)
    assert any(count > 10 and 0 < mean < 1 for count, mean in record.values())
    for i in range(8):
        for slot, name in enumerate(seen["neighbor_id"][0, i].tolist()):
            count, mean = record.get((i, name), (0, 0))
            assert seen["acceptance"][0, i, slot] == pytest.approx(mean, abs=1e-5)
            assert seen["familiarity"][0, i, slot] == pytest.approx(count / (count + 5))


@pytest.mark.parametrize("capacity", [4, 10])
@given(st.lists(st.lists(st.integers(0, 9), max_size=3, unique=True), max_size=12))
def test_a_full_neighbor_table_forgets_whoever_was_heard_longest_ago(capacity, rounds):
    neighbor_table, last_heard = NeighborTable.blank(torch.zeros(1, 1), 10, capacity, {}), {}
    for round, senders in enumerate(rounds):
        slots = torch.tensor([[senders + [0] * (3 - len(senders))]])
        heard = torch.arange(3).view(1, 1, 3) < len(senders)
        neighbor_table = neighbor_table.write(slots, heard, {"heard_round": torch.tensor(round)})
        last_heard |= dict.fromkeys(senders, round)
        notes = neighbor_table.read(torch.arange(10).view(1, 1, 10))["heard_round"][0, 0].tolist()
        kept = {sender: when for sender, when in enumerate(notes) if when >= 0}
        assert kept.items() <= last_heard.items()
        assert sorted(kept.values()) == sorted(last_heard.values())[-capacity:]


@pytest.mark.parametrize("radius_m", [0.0, 1000.0])
def test_neither_slots_ids_nor_forged_losses_give_a_role_away(radius_m):
    env = cflenv.batched_env(
        tiny({"network.radius_m": radius_m, "attack.reported_loss": "forged"}), 300
    )
    env.reset(0)
    seen = env.step(torch.ones(300, 8, 6)).observations
    byzantine = env.world.neighbors.device[:, 0] >= 8
    assert byzantine.float().mean(0).tolist() == pytest.approx([4 / 11] * 6, abs=0.11)
    for values in (seen["neighbor_id"][:, 0], seen["loss"][:, 0, 1:7], seen["gain"][:, 0]):
        assert stats.ks_2samp(values[byzantine], values[~byzantine]).pvalue > 0.001


def test_a_true_report_shows_the_random_attacker():
    env = cflenv.batched_env("small", 8)
    env.reset(0)
    reported = env.world.announcement.loss
    assert reported[:, 8:].min() > reported[:, :8].max()


@given(st.integers(1, 30), st.integers(1, 7), st.sampled_from([2, 1000]), st.integers(0, 99))
def test_the_graph_kernels_match_their_torch_forms(num_devices, k, num_places, seed):
    generator = torch.Generator().manual_seed(seed)
    places = torch.randint(num_places, (2, num_devices, 2), generator=generator).float()
    present = torch.rand(2, num_devices, generator=generator) < 0.8
    ids = torch.rand(2, num_devices, generator=generator).argsort()
    compiled = graph.nearest_neighbors(places, present, ids, k)
    observers = present[:, : (num_devices + 1) // 2]
    with kernels.disabled():
        plain = graph.nearest_neighbors(places, present, ids, k)
        plain_graph = two_hop.two_hop_graph(plain, observers)
    for peers in (compiled, plain):
        back = peers.opposite(peers.device)
        assert (back == graph.own_rows(back))[peers.mutual].all()
    torch.testing.assert_close(astuple(compiled)[:3], astuple(plain)[:3])
    torch.testing.assert_close(two_hop.two_hop_graph(plain, observers), plain_graph)
