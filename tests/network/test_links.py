import pytest
import torch
from scenarios import tiny

import cflenv


def deliveries(overrides, action=0.0, num_networks=1):
    """Per phase, who heard whom: ``[networks, receivers, senders]``."""
    env = cflenv.batched_env(tiny({"power.kind": "penalized", **overrides}), num_networks)
    env.reset(0)
    env.step(torch.full((num_networks, env.num_agents, 6), action))
    size = env.scenario.network.num_devices
    inboxes = [exchange.inbox for exchange in env.evidence.exchanges]
    blank = torch.zeros(num_networks, size, size)
    return env, [blank.scatter_add(2, inbox.sender, inbox.valid.float()) for inbox in inboxes]


def test_complete_links_everyone_whatever_the_actions():
    _, (heard,) = deliveries({"links.kind": "complete"}, action=-1.0)
    assert torch.equal(heard[0], 1 - torch.eye(12))


def test_ring_is_one_cycle_in_the_order_of_ids():
    env, (heard,) = deliveries({"links.kind": "ring"})
    order = env.world.device_id[0].argsort()
    assert torch.equal(
        heard[0][order][:, order], torch.eye(12).roll(1, 0) + torch.eye(12).roll(-1, 0)
    )


def test_a_given_graph_is_directed():
    edges = [[0, 1], [1, 0], [2, 1], [9, 3]]
    _, (heard,) = deliveries({"links": {"kind": "graph", "edges": edges}})
    assert sorted(heard[0].T.nonzero().tolist()) == edges


def test_top_half_breaks_ties_evenly():
    # At one spot with seven devices, all are mutual neighbors, and attackers accept every request.
    network = {"num_honest": 1, "num_byzantine": 6, "radius_m": 0.0}
    env, _ = deliveries({"links.kind": "top_half", "network": network}, num_networks=400)
    asked = env.evidence.exchanges[0].inbox.valid[:, 0].float()
    assert (asked.sum(-1) == 3).all()
    assert asked.mean(0).tolist() == pytest.approx([0.5] * 6, abs=0.1)


@pytest.mark.parametrize("byzantine_heads", [True, False])
def test_clusters_are_stars_whose_members_adopt_the_heads_average(byzantine_heads):
    links = {"kind": "clusters", "max_members": 3, "byzantine_heads": byzantine_heads}
    env, (up, down) = deliveries({"links": links}, num_networks=20)
    assert torch.equal(up, down.mT)
    is_head, is_member = up.sum(2) > 0, down.sum(2) > 0
    assert not (is_head & is_member).any()
    assert (up.sum(2).max(), down.sum(2).max()) == (3, 1)
    assert is_head[:, 8:].any() == byzantine_heads

    sent = env.evidence.exchanges[0].inbox.pool
    for network, member, head in down[:, :8, :8].nonzero().tolist():
        cluster = [head, *up[network, head].nonzero()[:, 0].tolist()]
        torch.testing.assert_close(
            env.world.update.start[network, member], sent[network, cluster].mean(0)
        )


@pytest.mark.parametrize("clock", ["rounds", "event"])
@pytest.mark.parametrize("num_devices", [1, 2, 3])
@pytest.mark.parametrize("kind", ["ring", "complete"])
def test_the_smallest_topologies_reset_by_mask(kind, num_devices, clock):
    network = {"num_honest": num_devices, "num_byzantine": 0}
    env, (heard,) = deliveries(
        {"links.kind": kind, "network": network, "clock.kind": clock}, num_networks=2
    )
    assert (heard <= 1 - torch.eye(num_devices)).all()
    env.reset(mask=[True, False])
    assert env.world.random.round.tolist() == [0, 1]
