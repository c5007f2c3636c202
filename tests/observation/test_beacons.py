"""What beacons add: relayed records, sketches and the spectrum."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scenarios import tiny, tiny_task
from scipy import stats

import cflenv
from cflenv.learning.sketch import sketch
from cflenv.simulation.ground_truth import STATE_COLUMNS

COMPROMISED = {
    "attack.links": "policy",
    "attack.reported_loss": "forged",
    "aggregation.kind": "balance",
    "observation": {"num_hops": 2, "sketch_size": 4},
}


def played(scenario, num_rounds=2, num_networks=1, seed=0):
    env = cflenv.batched_env(scenario, num_networks)
    seen = env.reset(seed)
    for _ in range(num_rounds):
        seen = env.step(env.from_scores(seen["gain"] + 1)).observations
    return env, seen


def within(near, start, num_hops):
    found = [start]
    for _ in range(num_hops):
        found = list(dict.fromkeys([*found, *(far for each in found for far in near[each])]))
    return found


@given(
    st.integers(5, 16), st.integers(1, 4), st.integers(1, 4), st.integers(2, 16), st.integers(0, 99)
)
def test_each_node_in_view_shows_the_links_that_it_observes_itself(size, k, hops, max_nodes, seed):
    network = {"num_honest": size, "num_byzantine": 0, "num_neighbors": k}
    observation = {"num_hops": hops, "max_nodes": max_nodes}
    env, seen = played(tiny({"network": network, "observation": observation}), 1, seed=seed)
    seen = {key: each[0] for key, each in seen.items()}
    near, ids = env.world.neighbors.device[0].tolist(), env.world.device_id[0]
    for row in range(size):
        nodes = within(near, row, hops)[: max(max_nodes, 1 + k)]
        count = len(nodes)
        assert seen["node_id"][row, :count].tolist() == ids[nodes].tolist()
        assert (seen["node_id"][row, count:] == -1).all()
        targets = [[nodes.index(j) if j in nodes else -1 for j in near[i]] for i in nodes]
        assert seen["edge_target"][row, :count].tolist() == targets
        for name in ("gain", "mutual", "recency", "linked"):
            assert torch.equal(seen[f"edge_{name}"][row, :count], seen[name][nodes])
            assert not seen[f"edge_{name}"][row, count:].any()


def test_others_hear_what_a_victim_thinks_of_an_attacker_and_the_attacker_does_not():
    env, seen = played(tiny(COMPROMISED), num_networks=8)
    is_attacker = env.world.device_id.argsort() >= env.num_honest
    about = seen["node_id"].gather(-1, seen["edge_target"].clamp(min=0).flatten(2))
    about_attacker = is_attacker.gather(1, about.flatten(1)).view_as(seen["edge_target"])
    refused = (seen["edge_familiarity"] > 0) & (seen["edge_acceptance"] < 1)
    refused &= about_attacker & (seen["edge_target"] >= 0)
    to_me = (seen["edge_familiarity"] > 0) & (seen["edge_target"] == 0) & (seen["edge_mutual"] > 0)
    from_honest = ~is_attacker.gather(1, seen["node_id"].clamp(min=0).flatten(1))
    heard = to_me & from_honest.view(8, 12, -1, 1) & is_attacker[..., None, None]
    assert refused[~is_attacker].any()
    assert heard.any()
    assert not refused[heard].any()


def test_forged_verdicts_are_reversed_in_what_others_hear():
    true, forged = (
        played(tiny(COMPROMISED | {"attack.reported_verdicts": kind}), num_networks=4)
        for kind in ("true", "forged")
    )
    seen, is_attacker = true[1], true[0].world.device_id.argsort() >= 8
    from_attacker = is_attacker.gather(1, seen["node_id"].clamp(min=0).flatten(1))
    lies = from_attacker.view_as(seen["node_id"])[..., None] & (seen["edge_familiarity"] > 0)
    lies &= seen["edge_target"] != 0
    lies[:, :, 0] = False
    assert lies.any()
    expected = torch.where(lies, 1 - seen["edge_verdict"], seen["edge_verdict"])
    assert torch.equal(forged[1]["edge_verdict"], expected)


def test_a_sketch_keeps_squared_distances_on_average():
    offsets = torch.randn(4000, 500, generator=torch.Generator().manual_seed(0))
    ratio = sketch(offsets, 32).square().sum(-1) / offsets.square().sum(-1)
    assert ratio.mean() == pytest.approx(1, abs=0.016)  # 4 standard errors
    assert ratio.std() == pytest.approx((2 / 32) ** 0.5, rel=0.1)


@pytest.mark.parametrize(("report", "stands_out"), [("true", True), ("forged", False)])
def test_only_a_true_sketch_gives_an_attacker_away(report, stands_out):
    scenario = tiny(COMPROMISED | {"attack.reported_loss": report})
    env, seen = played(scenario, num_rounds=0, num_networks=100)
    is_attacker = env.world.device_id.argsort() >= 8
    honest_viewer = ~is_attacker
    of_attacker = is_attacker.gather(1, seen["neighbor_id"].flatten(1)).view(100, 12, 6)
    distance, of_attacker = seen["sketch_distance"][honest_viewer], of_attacker[honest_viewer]
    pairs = of_attacker.sum() * (~of_attacker).sum()
    area = stats.mannwhitneyu(distance[of_attacker], distance[~of_attacker]).statistic / pairs
    assert area > 0.99 if stands_out else area == pytest.approx(0.5, abs=0.05)


def test_interference_is_what_the_other_devices_in_the_band_would_cause():
    env = cflenv.batched_env(tiny_task("crowded", {"radio.num_bands": 2}))
    seen, state = env.reset(0), env.world
    layer = env.simulation.physical_layer
    band = layer.bands(state.random)[0].tolist()
    gain = layer.all_gains(state.motion.position_m, state.random).true[0].double()
    for i, slots in enumerate(state.neighbors.device[0].tolist()):
        for slot, j in enumerate(slots):
            others = sum(gain[i, m] for m in range(8) if m not in (i, j) and band[m] == band[j])
            expected = np.clip(np.log10(max(float(others / gain[i, j]), 1e-9)) / 4, -1, 1)
            assert seen["interference"][0, i, slot].item() == pytest.approx(expected, abs=1e-4)
            assert seen["band"][0, i, slot] == (band[j] + 1) / 2


def test_a_bare_observation_forgets_a_message_after_one_round():
    def after_a_pause(kind):
        env, seen = played(tiny({"observation.kind": kind}), 1)
        return seen, env.step(-torch.ones(1, 8, 6)).observations

    (bare, bare_later), (full, full_later) = map(after_a_pause, ("bare", "full"))
    assert torch.equal(bare["distance"], full["distance"])
    assert full_later["distance"].any()
    assert not bare_later["distance"].any()


@pytest.mark.parametrize("name", ["matching", "crowded", "wild"])
def test_nothing_that_a_task_observes_depends_on_where_the_reward_is_taken(name):
    one, other = (
        played(tiny_task(name, {"reward.loss_on": data}))[1] for data in ("validation", "local")
    )
    torch.testing.assert_close(one, other, rtol=0, atol=0)


def test_shuffled_slots_hold_the_same_neighbors_and_say_nothing_of_distance():
    plain, shuffled = (
        cflenv.batched_env(tiny({"network.shuffle_neighbors": each}), 150).reset(0)["neighbor_id"]
        for each in (False, True)
    )
    assert torch.equal(plain.sort().values, shuffled.sort().values)
    slots_of_nearest = (shuffled == plain[..., :1]).sum((0, 1))
    assert stats.chisquare(slots_of_nearest).pvalue > 0.001


def test_each_unanswered_request_costs_its_weight():
    env = cflenv.batched_env(tiny_task(), 4)
    ids = env.reset(0)["neighbor_id"]
    choice = torch.randint(7, (4, 8), generator=torch.Generator().manual_seed(0))
    own, info = env.world.device_id, env.step(choice).info
    for network in range(4):
        asked = {
            int(own[network, row]): int(ids[network, row, slot - 1])
            for row, slot in enumerate(choice[network])
            if slot
        }
        in_vain = [i in asked and asked.get(asked[i]) != i for i in own[network].tolist()]
        assert info["reward_requests"][network].tolist() == [-0.5 * each for each in in_vain]


def test_a_central_critic_gets_its_own_row_and_then_the_whole_state():
    env = cflenv.sb3_env(tiny(COMPROMISED), 2, with_state=True)
    env.reset()
    seen, _, _, infos = env.step(np.zeros((24, 6)))
    width = len(STATE_COLUMNS)
    assert {key: each[0] for key, each in seen.items()} in env.observation_space
    assert (seen["state"][:, width:] == env.state().repeat(12, 0)).all()
    role = seen["state"][:, STATE_COLUMNS.index("byzantine")]
    assert (1 - role).tolist() == [info["honest"] for info in infos]
