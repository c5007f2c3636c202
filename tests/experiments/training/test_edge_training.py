import numpy as np
import pytest
import torch
from scenarios import tiny_task

import cflenv
from cflenv.experiments import evaluate, train
from cflenv.experiments.training import edge_imitation
from cflenv.experiments.training.edge_env import EdgeTrainingEnv
from cflenv.experiments.training.whole_networks import NEIGHBOR_ROW, WholeNetworkBuffer
from cflenv.policies import bind

BARE = {"observation.kind": "bare", "observation.num_hops": 0}


def test_ppo_learns_to_agree_on_partners(tmp_path):
    """Of requests at random, about a fifth are answered."""
    scenario = tiny_task("matching", {"num_rounds": 25, "reward.request_weight": 0.05})
    model = train(scenario, tmp_path, steps=16_000, ppo_settings={"batch_size": 320})
    links, cost = evaluate(model, seeds=range(4))[["links", "reward_requests"]].mean()
    assert links > 0.1
    assert links / (links - cost / 0.05) > 0.4


@pytest.mark.parametrize(
    ("layer", "overrides"),
    [
        ("edge", {}),
        ("recurrent", BARE),
        ("edge", {"attack.links": "all", "network.num_byzantine": 2}),
    ],
)
def test_a_stopped_run_resumes_to_the_same_weights(layer, overrides, tmp_path, monkeypatch):
    monkeypatch.setattr(edge_imitation, "_STEPS_PER_EPISODE", 5)
    monkeypatch.setattr(edge_imitation, "NUM_EPISODES", 2)
    scenario = tiny_task("crowded", {"num_rounds": 5} | overrides)
    recipe = {"steps": 160, "num_networks": 2, "layer": layer, "teacher": "planner", "team": True}
    recipe["ppo_settings"] = {"n_steps": 5}

    def stop(row):
        raise KeyboardInterrupt

    whole = train(scenario, tmp_path / "whole", **recipe)
    with pytest.raises(KeyboardInterrupt):
        train(scenario, tmp_path / "stopped", report=stop, **recipe)
    resumed = train(scenario, tmp_path / "stopped", **recipe)
    torch.testing.assert_close(
        resumed.policy.state_dict(), whole.policy.state_dict(), rtol=0, atol=0
    )
    live, saved = (evaluate(each, seeds=[0])["return"][0] for each in (whole, tmp_path / "whole"))
    assert live == saved


def test_a_policy_that_was_trained_without_history_plays_without_it(tmp_path):
    train(tiny_task("matching", BARE), tmp_path, steps=1, num_networks=1)
    assert evaluate(tmp_path, tiny_task(), [0])["overrides"][0] == '{"observation.kind": "bare"}'


def test_the_training_reward_is_the_gain_over_the_same_round_without_links():
    scenario = tiny_task()
    linked, alone = cflenv.sb3_env(scenario, 2), cflenv.sb3_env(scenario, 2)
    shaped = EdgeTrainingEnv(linked, list(linked.observation_space), neighbor_share=0.5)
    linked.seed(0), alone.seed(0), alone.reset()
    seen = shaped.reset()
    _, paid, _, infos = shaped.step(bind("pairing", linked)(seen))
    without = alone.step(np.zeros(16, int))[1]
    own = np.array(
        [
            6 * (info["reward_loss"] - r) + info["reward_requests"]
            for info, r in zip(infos, without, strict=True)
        ]
    )
    rows = seen[NEIGHBOR_ROW] + np.arange(16)[:, None] // 8 * 8
    assert paid == pytest.approx(own + 0.5 * own[rows].sum(-1), abs=1e-4)


def test_a_minibatch_holds_whole_rounds_of_networks():
    env = cflenv.sb3_env(tiny_task(), 3)
    buffer = WholeNetworkBuffer(4, env.observation_space, env.action_space, n_envs=24, num_agents=8)
    buffer.advantages[:], buffer.full = np.arange(96).reshape(4, 24), True
    for _ in range(2):
        batches = [batch.advantages.view(-1, 8) for batch in buffer.get(32)]
        assert [len(each) for each in batches] == [4, 4, 4]
        assert sorted(torch.cat(batches).tolist()) == np.arange(96).reshape(12, 8).tolist()
