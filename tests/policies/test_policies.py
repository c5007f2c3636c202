import json
import pickle

import numpy as np
import pytest
import torch
from gymnasium.vector.utils import batch_space
from scenarios import tiny
from stable_baselines3 import PPO

import cflenv
from cflenv.experiments import SUITE, evaluate
from cflenv.experiments.tuning.search import tune
from cflenv.policies import PPO_SETTINGS, Baseline, GNNPolicy, load_policy, save_policy
from cflenv.policies.baselines.simple import Nearest
from cflenv.policies.checkpoints import CheckpointError
from cflenv.policies.graph_network import BODIES
from cflenv.policies.shipped import pretrained_folder

QUICK = {"n_steps": 4, "batch_size": 16, "n_epochs": 1}


def untrained(scenario, layer="rank"):
    env = cflenv.sb3_env(scenario)
    policy = PPO(GNNPolicy, env, seed=0, policy_kwargs={"layer": layer}, **QUICK).policy
    policy.action_net.weight.data *= 50
    env.reset()
    return policy, policy.obs_to_tensor(
        env.step(np.ones((env.num_envs, 6)) * [1, 1, 1, -1, -1, -1])[0]
    )[0]


def scores_and_values(policy, observations):
    return policy(observations, deterministic=True)[:2]


@pytest.mark.parametrize("layer", BODIES)
def test_permuting_nodes_permutes_scores_and_keeps_the_value(layer):
    policy, seen = untrained(tiny(), layer)
    generator = torch.Generator().manual_seed(0)
    slots = torch.randperm(6, generator=generator)
    nodes = torch.cat(
        [torch.zeros(1).long(), 1 + slots, 7 + torch.randperm(36, generator=generator)]
    )
    order = {6: slots, 43: nodes, 7: nodes[:7], 1: slice(None)}
    shuffled = {key: value[:, order[value.shape[1]]] for key, value in seen.items()}
    shuffled["adjacency"] = shuffled["adjacency"][:, :, nodes]
    scores, values = scores_and_values(policy, seen)
    assert scores.std(1).min() > 1e-4
    torch.testing.assert_close(scores_and_values(policy, shuffled), (scores[:, slots], values))


@pytest.mark.parametrize("layer", BODIES)
def test_padding_counts_for_nothing(layer):
    policy, seen = untrained(tiny({"network": {"num_honest": 3, "num_byzantine": 1}}), layer)
    noisy = {key: value.clone() for key, value in seen.items()}
    for key in ("position", "loss"):
        noisy[key][:, 4:] = 0.7
    noisy["gain"][:, 3:], noisy["adjacency"][:, 4:], noisy["adjacency"][:, :, 4:] = 0.7, 1, 1
    actions = torch.zeros(3, 6)
    other_actions = actions + torch.tensor([0, 0, 0, 1, 1, 1])
    torch.testing.assert_close(
        policy.evaluate_actions(noisy, other_actions), policy.evaluate_actions(seen, actions)
    )


def test_a_checkpoint_acts_alike_without_unpickling_and_at_any_size(tmp_path, monkeypatch):
    policy, seen = untrained(tiny(), "gcn")
    save_policy(policy, tmp_path)
    for module, name in [
        (pickle, "load"),
        (pickle, "loads"),
        (pickle, "Unpickler"),
        (torch, "load"),
    ]:
        monkeypatch.delattr(module, name)
    loaded = load_policy(tmp_path)
    monkeypatch.undo()
    torch.testing.assert_close(scores_and_values(loaded, seen), scores_and_values(policy, seen))
    larger = tiny({"network": {"num_honest": 40, "num_neighbors": 4}})
    assert evaluate(tmp_path, larger, [0])["links"][0] <= 4


def test_a_bad_checkpoint_is_named(tmp_path):
    save_policy(untrained(tiny())[0], tmp_path)
    with pytest.raises(CheckpointError, match=r"needs the observations .*gain"):
        load_policy(tmp_path, "paper")
    weights, description = tmp_path / "policy.safetensors", tmp_path / "policy.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(CheckpointError, match=r"policy\.safetensors is damaged"):
        load_policy(tmp_path)
    description.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(CheckpointError, match="newer"):
        load_policy(tmp_path)


@pytest.mark.parametrize("policy", [GNNPolicy, "MultiInputPolicy"])
def test_ppo_with_one_seed_trains_the_same_weights(policy):
    def weights(seed, steps):
        model = PPO(policy, cflenv.sb3_env(tiny(), 2), seed=seed, **QUICK).learn(steps)
        return model.policy.parameters_to_vector()

    assert np.array_equal(weights(0, 128), weights(0, 128))
    assert not np.array_equal(weights(0, 128), weights(0, 64))


def test_ppo_learns_to_shun_attackers():
    scenario = tiny({"num_rounds": 5, "attack.scale": 3.0, "privacy.kind": "none"})
    model = PPO(GNNPolicy, cflenv.sb3_env(scenario, 16), seed=0, **PPO_SETTINGS | {"n_steps": 10})
    learned = evaluate(model.learn(25_000), scenario, range(10)).mean(numeric_only=True)
    blind = evaluate("random", scenario, range(10)).mean(numeric_only=True)
    assert learned["byzantine_links"] < 0.1 * blind["byzantine_links"]
    assert learned["return"] > blind["return"]


@pytest.mark.parametrize(
    ("kind", "merit"),
    [
        ("nearest", lambda seen: -np.linalg.norm(seen["position"][1:7], axis=-1)),
        ("best_channel", lambda seen: seen["gain"]),
        ("lowest_loss", lambda seen: -seen["loss"][1:7]),
    ],
)
def test_a_ranking_baseline_asks_its_best_mutual_neighbors(kind, merit):
    env = cflenv.sb3_env(tiny())
    env.seed(0)
    observations = env.reset()
    scores = Baseline.build({"kind": kind, "num_links": 2, "mutual_only": True}).begin(env.batched)(
        observations
    )
    assert scores in batch_space(env.action_space, 8)
    for row in range(8):
        seen = {key: value[row] for key, value in observations.items()}
        best = sorted(np.flatnonzero(seen["mutual"]), key=lambda slot: -merit(seen)[slot])[:2]
        assert set(np.flatnonzero((scores[row] > 0) * seen["mutual"])) == set(best)


@pytest.mark.parametrize("name", SUITE)
def test_the_shipped_policy_runs_on_its_scenario(name):
    scenario = cflenv.load_scenario(name, {"num_rounds": 2})
    folder = pretrained_folder(scenario)
    assert folder.name == ("vehicular" if name == "city" else name)
    assert sum(file.stat().st_size for file in folder.iterdir()) < 1e6
    assert evaluate("pretrained", scenario, [0])["return"][0] < 0


def test_a_device_that_must_ask_a_suspect_asks_the_one_of_lowest_loss():
    env = cflenv.sb3_env(tiny({"links.kind": "top_half"}))
    seen = env.reset()
    usual = np.tile(np.float32([1.0, 0.1, 0.9, 0.7, 0.1, 0.8]), (8, 1))
    seen |= {"usual_loss": usual, "mutual": usual * 0 + 1, "loss": seen["loss"] * 0}
    scores = Baseline.build({"kind": "trust"}).begin(env.batched)(seen)
    assert (np.sort(np.argsort(-scores)[:, :3]) == [1, 3, 4]).all()


@pytest.mark.parametrize("kind", ["trust", "bandit"])
def test_remembering_baselines_learn_to_shun_liars(kind):
    scenario = tiny(
        {"num_rounds": 30, "attack.reported_loss": "forged", "aggregation.kind": "balance"}
    )
    remembering, blind = (
        evaluate(name, scenario, range(4)).mean(numeric_only=True) for name in (kind, "nearest")
    )
    assert remembering["byzantine_links"] < 0.5 * blind["byzantine_links"]
    assert (
        remembering["links"] - remembering["byzantine_links"]
        > blind["links"] - blind["byzantine_links"]
    )


def test_tuning_finds_the_best_of_a_single_grid():
    scenario = tiny({"network.num_byzantine": 0})
    candidates = [
        Nearest(num_links=count, mutual_only=flag)
        for count in (1, 2, 3, 4)
        for flag in (True, False)
    ]
    returns = {
        each: evaluate(each, scenario, [0], evaluation=False)["return"][0] for each in candidates
    }
    assert returns[tune(Nearest(num_links=4), [scenario], [0])] == pytest.approx(
        max(returns.values()), rel=1e-3
    )


def test_special_baselines_do_what_they_say():
    scenario = tiny({"links.kind": "top_half", "observation.kind": "yang"})
    alone = evaluate("no_links", scenario, range(3))
    assert not alone["links"].any()
    assert json.loads(alone["overrides"][0]) == {"links.kind": "threshold"}
    oracle = evaluate("oracle", tiny(), range(3))
    assert oracle["links"].all()
    assert not oracle["byzantine_links"].any()
    screened, trusting = (
        evaluate(Baseline.build({"kind": "clustered", "screen": screen}), tiny(), range(3))
        for screen in ("balance", "mean")
    )
    assert (screened["loss"] < trusting["loss"] - 0.1).all()
