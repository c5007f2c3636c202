import numpy as np
import pandas as pd
import pytest
import torch
from scenarios import tiny
from scipy import stats

import cflenv
from cflenv.experiments import evaluate, evaluate_rounds
from cflenv.experiments.common.output import claim, save_table
from cflenv.experiments.common.statistics import paired_gaps


def ask_all(observations):
    return np.ones_like(observations["mutual"])


def test_results_are_those_of_the_episode_played_by_hand():
    row = evaluate(ask_all, tiny(), [4, 11]).iloc[1]
    env = cflenv.batched_env(tiny(), evaluation=True)
    env.reset(11)
    steps = [env.step(torch.ones(1, 8, 6)) for _ in range(4)]
    assert row["return"] == pytest.approx(
        float(sum(step.rewards for step in steps).mean()), rel=1e-5
    )
    for name in (
        "leakage",
        "leakage_curious",
        "energy_j",
        "latency_s",
        "byzantine_links",
        "dropped_links",
        "fallbacks",
    ):
        assert row[name] == pytest.approx(
            np.mean([step.info[name].mean() for step in steps]), rel=1e-5
        )

    devices = env.simulation.devices
    weights = devices.learner.weights(env.evidence.exchanges[0].outcome.model)[0]
    hidden = [(devices.task.test.inputs @ w[:245].view(49, 5) + w[245:250]).relu() for w in weights]
    logits = torch.stack(
        [h @ w[250:300].view(5, 10) + w[300:] for h, w in zip(hidden, weights, strict=True)]
    )
    accuracy = (logits.argmax(-1) == devices.task.test.targets.argmax(-1)).numpy().mean(-1)
    assert [row["accuracy"], row["worst_accuracy"]] == pytest.approx(
        [accuracy.mean(), accuracy.min()], abs=1e-3
    )


def test_evaluation_does_not_replay_training_episodes():
    unseen, seen = (evaluate("nearest", tiny(), [0], evaluation=flag) for flag in (True, False))
    assert unseen["energy_j"][0] != seen["energy_j"][0]


def test_a_policy_with_state_is_reset_before_each_batch_of_episodes():
    class Counter:
        def __init__(self):
            self.lengths = []

        def reset(self):
            self.lengths.append(0)

        def __call__(self, observations):
            self.lengths[-1] += 1
            return ask_all(observations)

    policy = Counter()
    result = evaluate_rounds(policy, tiny(), range(25), num_tests=2)
    num_batches, num_replays = 2, 2
    assert policy.lengths == [4] * (num_batches + num_replays)
    assert result.episodes["seed"].tolist() == list(range(25))
    assert sorted(set(result.rounds["round"])) == [2, 4]


def test_paired_interval_is_near_students():
    generator = np.random.default_rng(0)
    shared, gap = generator.normal(0, 50, 200), generator.normal(1, 2, 200)
    episodes = pd.DataFrame(
        {
            "policy": ["a"] * 200 + ["b"] * 200,
            "seed": [*range(200)] * 2,
            "return": [*(shared + gap), *shared],
        }
    )
    row = paired_gaps(episodes.sample(frac=1, random_state=0), "a").set_index("policy").loc["b"]
    expected = stats.ttest_1samp(gap, 0).confidence_interval()
    assert [row["gap_low"], row["gap_high"]] == pytest.approx(expected, abs=0.02)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    save_table(pd.DataFrame({"policy": ["=1+1", "mine"], "return": [-1.5, 2]}), tmp_path / "t.csv")
    assert (tmp_path / "t.csv").read_text().splitlines()[1:] == ["'=1+1,-1.5", "mine,2.0"]


def test_a_folder_takes_one_run_at_a_time_and_keeps_its_results(tmp_path):
    with claim(tmp_path):
        (tmp_path / "result").touch()
        with pytest.raises(FileExistsError, match="another run"), claim(tmp_path, reuse=True):
            pass
    with pytest.raises(FileExistsError, match="--overwrite"), claim(tmp_path):
        pass
