import numpy as np
import pytest
import torch
from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from scenarios import tiny, tiny_task
from scipy import stats
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import cflenv
from cflenv.experiments import CHALLENGE, evaluate
from cflenv.experiments.training.whole_networks import (
    NEIGHBOR_ROW,
    WholeNetworkPolicy,
    neighbor_rows,
)
from cflenv.policies import EdgePolicy, RecurrentEdgePolicy, load_policy, save_policy
from cflenv.policies.edge.distributions import Partner
from cflenv.policies.edge.memory import NeighborMemory
from cflenv.policies.shipped import pretrained_folder

QUICK = {"n_steps": 4, "batch_size": 32, "n_epochs": 1, "seed": 0}
METHODS = [(PPO, EdgePolicy), (RecurrentPPO, RecurrentEdgePolicy)]
SCENARIOS = {
    "choice": tiny_task(),
    "controls": tiny_task("crowded"),
    "binary": tiny({"action.kind": "binary", "observation.kind": "bare"}),
    "scores": tiny({"observation.kind": "yang", "observation.num_hops": 1}),
}


def rows_of(env):
    """Observations after a round, so that records are not blank."""
    seen = env.step(env.from_scores(env.reset(0)["mutual"])).observations
    return {key: each.flatten(0, 1) for key, each in seen.items()}


def untrained(env, kind=EdgePolicy, **arguments):
    torch.manual_seed(0)
    return kind(env.observation_space, env.action_space, lambda _: 0, **arguments)


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.parametrize(("algorithm", "kind"), METHODS)
def test_it_trains_with_the_stock_algorithm_and_plays_the_same_when_saved(
    algorithm, kind, name, tmp_path
):
    scenario = SCENARIOS[name]
    model = algorithm(kind, cflenv.sb3_env(scenario), **QUICK)
    before = model.policy.network.embed[0].weight.clone()
    model.learn(64)
    assert not torch.equal(before, model.policy.network.embed[0].weight)
    save_policy(model, tmp_path)
    model.save(tmp_path / "model.zip")
    larger = scenario.override({"network.num_honest": 13, "network.num_neighbors": 8})
    live, *saved = (
        evaluate(each, larger, [0])["return"][0]
        for each in (model, tmp_path, algorithm.load(tmp_path / "model.zip"))
    )
    assert saved == [live, live]


@pytest.mark.parametrize("name", ["matching", "crowded"])
def test_a_pass_over_each_view_equals_one_over_the_whole_network(name):
    network = {"network.num_honest": 30, "network.num_neighbors": 4, "observation.max_nodes": 30}
    env = cflenv.batched_env(tiny_task(name, network), 2)
    seen = env.reset(0) | {NEIGHBOR_ROW: env.inspect(neighbor_rows)}
    seen = {key: each.flatten(0, 1) for key, each in seen.items()}
    assert (seen["node_id"] < 0).any()

    def largest_difference(num_exchanges):
        logits = []
        for kind, size in ((EdgePolicy, {}), (WholeNetworkPolicy, {"num_agents": 30})):
            policy = untrained(env, kind, num_exchanges=num_exchanges, **size)
            for exchange in policy.network.exchanges:
                exchange.heard.weight.data *= 8
            logits.append(policy.get_distribution(seen).partner)
        return (logits[0] - logits[1]).abs().max()

    assert largest_difference(3) < 1e-3 < largest_difference(5)


def test_permuting_the_slots_permutes_the_choices():
    env = cflenv.batched_env(tiny_task("crowded"))
    policy, seen = untrained(env), rows_of(env)
    order = torch.tensor([3, 0, 5, 1, 2, 4])
    moved = {key: each[..., order] if each.shape[-1] == 6 else each for key, each in seen.items()}
    moved["loss"] = torch.cat([seen["loss"][:, :1], seen["loss"][:, 1 + order]], -1)
    one, other = (policy.get_distribution(each).partner[:, 1:] for each in (seen, moved))
    assert one[seen["mutual"] > 0].std() > 0.01
    torch.testing.assert_close(one[:, order], other)


def test_partners_and_levels_are_drawn_as_their_log_prob_says():
    torch.manual_seed(0)
    outputs = torch.randn(1, 3, 3).expand(20_000, -1, -1)
    partner = Partner(outputs, torch.tensor([True, False, True]).expand(20_000, -1), [2])
    drawn = partner.sample()
    drawn[drawn[:, 0] == 0] = 0  # The level of a device that asks nobody counts for nothing.
    actions, counts = drawn.unique(dim=0, return_counts=True)
    assert actions.tolist() == [[0, 0], [1, 0], [1, 1], [3, 0], [3, 1]]
    chance = Partner(outputs[:5], torch.tensor([True, False, True]), [2]).log_prob(actions).exp()
    assert chance.sum() == pytest.approx(1)
    assert stats.chisquare(counts, 20_000 * chance.double(), sum_check=False).pvalue > 0.001
    assert partner.entropy()[0] == pytest.approx(stats.entropy(chance), rel=1e-4)


def test_a_note_follows_its_neighbor_through_other_slots_and_absences_until_a_new_episode():
    torch.manual_seed(0)
    memory, num_rounds = NeighborMemory(3), 12
    ids = torch.stack([torch.randperm(7)[:4] * 100 for _ in range(2 * num_rounds)])
    slots, is_news = torch.randn(2 * num_rounds, 4, 3), torch.rand(2 * num_rounds, 4) < 0.5
    starts, blank = torch.zeros(2 * num_rounds), torch.zeros(1, 2, memory.hidden_size)
    starts[7] = 1
    recalled, _ = memory(slots, ids, is_news, (blank, blank), starts)
    for row in range(2 * num_rounds):
        if row % num_rounds == 0 or starts[row]:
            notes = {}
        for slot, id in enumerate(ids[row].tolist()):
            note, heard_row = notes.get(id, (torch.zeros(6), -np.inf))
            if is_news[row, slot]:
                notes[id] = note, heard_row = memory.cell(slots[row, slot], note), row
            recency = torch.tensor([10 / (10 + row - heard_row)])
            torch.testing.assert_close(recalled[row, slot], torch.cat([note, recency]))

    state = (blank, blank)
    for round in range(num_rounds):
        rows = slice(round, None, num_rounds)
        one, state = memory(slots[rows], ids[rows], is_news[rows], state, starts[rows])
        torch.testing.assert_close(one, recalled[rows])


@pytest.mark.parametrize("kind", [EdgePolicy, RecurrentEdgePolicy])
def test_it_exports_for_any_number_of_rows(kind):
    env = cflenv.batched_env(tiny_task("crowded"), 2)
    policy, seen = untrained(env, kind), rows_of(env)

    class Actor(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = policy

        def forward(self, seen, memory):
            if kind is EdgePolicy:
                return self.policy(seen, deterministic=True)
            states = RNNStates(memory.mT[None].mT.unbind(2), None)
            *found, states = self.policy(seen, states, 0 * seen["progress"][:, 0], True)
            return *found, *states.pi

    memory, rows = torch.zeros(16, 2, NeighborMemory.hidden_size), {0: torch.export.Dim.DYNAMIC}
    shapes = dict.fromkeys(seen, rows), rows
    exported = torch.export.export(Actor(), (seen, memory), dynamic_shapes=shapes).module()
    fewer = {key: each[:5] for key, each in seen.items()}, memory[:5]
    torch.testing.assert_close(exported(*fewer), Actor()(*fewer))


@pytest.mark.parametrize("name", CHALLENGE)
def test_the_shipped_policy_is_answered_more_often_than_the_one_hop_heuristic(name):
    scenario = cflenv.load_scenario(name, {"num_rounds": 4})
    assert pretrained_folder(scenario).name == name
    ours, theirs = (evaluate(each, scenario, range(3)) for each in ("pretrained", "pairing"))
    assert ours["reward_requests"].mean() > theirs["reward_requests"].mean()


def test_a_central_critic_trains_on_the_state_and_its_actor_never_gets_it():
    model = PPO("MultiInputPolicy", cflenv.sb3_env(tiny_task(), with_state=True), **QUICK).learn(32)
    states = []
    model.policy.features_extractor.extractors["state"].register_forward_hook(
        lambda _, given, __: states.append(given[0])
    )
    evaluate(model, seeds=[0])
    assert states
    assert not torch.cat(states).any()


def test_what_does_not_fit_is_refused_with_the_cause(tmp_path):
    with pytest.raises(ValueError, match=r'controls only under action\.kind = "choice"'):
        untrained(cflenv.batched_env(tiny({"action.controls": ["power"]})))
    with pytest.raises(ValueError, match="norm_obs=False"):
        PPO(EdgePolicy, VecNormalize(cflenv.sb3_env(tiny_task())), **QUICK).learn(32)
    save_policy(untrained(cflenv.batched_env(tiny_task())), tmp_path)
    with pytest.raises(ValueError, match=r"needs the observations .*edge_target"):
        load_policy(tmp_path, tiny_task("matching", {"observation.num_hops": 0}))
    with pytest.raises(ValueError, match="give it the action"):
        evaluate(tmp_path, tiny_task("matching", {"action.kind": "binary"}))
    with pytest.raises(ValueError, match="controls mean what they do under"):
        evaluate("pretrained", cflenv.load_scenario("crowded", {"action.max_bits": 16}))
