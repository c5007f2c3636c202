import importlib
from pathlib import Path

import pytest
import torch
from scenarios import tiny

from cflenv.experiments import benchmark

pytest.importorskip("torchrl")


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "examples")
    with torch.random.fork_rng():
        yield importlib.import_module


@pytest.mark.parametrize("kind", ["choice", "scores"])
@pytest.mark.parametrize("name", ["train_mappo", "train_qmix"])
def test_it_learns_not_to_ask_for_links_that_it_cannot_afford(
    name, kind, example, tmp_path, monkeypatch
):
    costly = {"radio.bandwidth_hz": 1, "reward.delay_weight": 20, "attack.links": "policy"}
    scenario, shared = tiny({"action.kind": kind, **costly}), example("link_learning")
    monkeypatch.setattr(example("train_qmix"), "NUM_UPDATES", 12)
    *_, (network, _) = example(name).train(scenario, 0, 6)
    assert (network.value.weight != 0).any()
    for seed in range(2):
        shared.save_network(network, tmp_path / f"seed-{seed}.safetensors")
    entries = {"learned": example("benchmark_saved").runs(tmp_path), "nearest": "nearest"}
    summary = benchmark(entries, scenario, seeds=[0], tune=False, num_tests=1).summary
    learned, eager = summary.set_index("policy").loc[[*entries]].to_dict("records")
    assert learned["dropped_links"] < eager["dropped_links"] / 4
    assert (learned["num_runs"], learned["centralized"]) == (2, False)


def test_compromised_agents_do_not_count_in_the_teams_reward(example):
    shared = example("link_learning")
    played = {("next", shared.HONEST): torch.tensor([[1.0], [0.0], [1.0]])}
    assert shared.team_mean(played, torch.tensor([[1.0], [100.0], [3.0]])) == 2
