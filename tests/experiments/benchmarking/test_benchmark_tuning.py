"""Baselines are tuned where no settings ship for them."""

import json

import numpy as np
import pandas as pd
import pytest
from scenarios import tiny

import cflenv
from cflenv.experiments import benchmark, evaluate
from cflenv.experiments.benchmarking.plan import plan
from cflenv.experiments.tuning import search
from cflenv.policies.baselines.simple import Clustered, Nearest, Random
from cflenv.policies.baselines.trust import Oracle

pytestmark = pytest.mark.usefixtures("here", "no_report")


def test_a_baseline_is_tuned_once_on_training_episodes_and_gains(monkeypatch):
    scenario, play, streams = tiny({"radio.bandwidth_hz": 4000}), search.play, []

    def watched(*arguments, evaluation, torch_device):
        streams.append(evaluation)
        return play(*arguments, evaluation=evaluation)

    monkeypatch.setattr(search, "play", watched)
    row = benchmark("nearest", scenario, seeds=range(4), out="a").summary.iloc[0]
    settings = json.loads(row["settings"])
    assert settings["num_links"] == 1
    assert row["return"] == evaluate(Nearest(**settings), scenario, range(4))["return"].mean()
    assert row["return"] > evaluate("nearest", scenario, range(4))["return"].mean()
    assert set(pd.read_csv("a/rounds.csv")["made_for"]) == {row["made_for"]}
    assert row["made_for"].startswith("tuned for this scenario")
    assert set(streams) == {False}

    streams.clear()
    again = benchmark("nearest", scenario, seeds=[7], out="a").summary.iloc[0]
    assert (again["settings"], streams) == (row["settings"], [])


def test_only_named_baselines_on_new_content_are_tuned():
    scenarios = {
        "renamed": cflenv.load_scenario("private", {"name": "mine"}),
        "changed": cflenv.load_scenario("private", {"num_rounds": 9}),
    }
    policies = {"named": "trust", "given": Nearest(), "no_links": "no_links"}
    unset = {"overrides": None, "grid": None, "plugins": [], "baselines": False}
    cells = plan(policies, scenarios, seeds=[0], tune=True, num_tests=1, **unset)
    assert [(cell.scenario, cell.policy) for cell in cells if cell.tuning] == [("changed", "named")]


def test_luck_on_the_seeds_of_the_search_does_not_replace_the_start(monkeypatch):
    def noise_alone(baselines, scenario, seeds, torch_device):
        return generator.normal(-100, 5, (len(baselines), len(seeds)))

    generator = np.random.default_rng(0)
    monkeypatch.setattr(search, "training_returns", noise_alone)
    assert sum(search.adapt(Nearest(), tiny()) != Nearest() for _ in range(100)) <= 10


def test_baselines_that_share_a_batch_earn_what_they_earn_alone():
    rivals = [Oracle(num_links=1), Clustered(), Random(), Oracle()]
    alone = [evaluate(each, tiny(), [5, 2], evaluation=False)["return"] for each in rivals]
    assert search.training_returns(rivals, tiny(), [5, 2]) == pytest.approx(np.array(alone), 1e-4)
