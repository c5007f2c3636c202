"""What training logs."""

import numpy as np
import pytest
from scenarios import tiny
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from cflenv.envs.sb3 import CFLVecEnv
from cflenv.experiments import train


def test_the_terms_add_up_to_the_return_and_the_rest_are_honest_means(tmp_path, monkeypatch):
    step_wait, rounds = CFLVecEnv.step_wait, []

    def watched(env):
        result = step_wait(env)
        rounds.append([info for info in result[3] if info["honest"]])
        return result

    monkeypatch.setattr(CFLVecEnv, "step_wait", watched)
    settings = {"n_steps": 2, "batch_size": 24, "n_epochs": 1}
    scenario = tiny({"attack.links": "policy"})
    train(scenario, tmp_path, steps=60, num_networks=1, ppo_settings=settings, tensorboard=True)
    log = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    logged = {tag: [each.value for each in log.Scalars(tag)] for tag in log.Tags()["scalars"]}

    def means(name, chosen):
        return np.array([np.mean([info[name] for info in each]) for each in chosen]).reshape(2, -1)

    terms = [values for tag, values in logged.items() if tag.startswith("reward/")]
    assert np.sum(terms, 0) == pytest.approx(logged["episode/return"], rel=1e-5)
    assert logged["reward/privacy"] == pytest.approx(means("reward_privacy", rounds).sum(1), 1e-5)
    assert logged["round/links"] == pytest.approx(means("links", rounds).mean(1))
    assert logged["episode/disagreement"] == pytest.approx(
        means("disagreement", rounds[3::4])[:, 0]
    )
    assert not {"round/honest", "round/accuracy", "round/disagreement"} & logged.keys()
