import runpy
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3 import PPO

import cflenv
from cflenv.experiments import evaluate

EXAMPLES = Path(__file__).parents[1] / "examples"
# For each example, the section that it replaces and a result that this must change.
PARTS = {
    "reward": ("reward", "return"),
    "attack": ("attack", "loss"),
    "rule": ("aggregation", "loss"),
    "channel": ("channel", "energy_j"),
    "model": ("model", "loss"),
    "data": ("data", "loss"),
}


def load(name):
    """Runs an example, and forgets its kinds so that tests of the built-in ones never meet them."""
    families = [type(part) for _, part in cflenv.Scenario() if hasattr(part, "kinds")]
    known = [dict(family.kinds) for family in families]
    names = runpy.run_path(str(EXAMPLES / f"own_{name}.py"))
    for family, kinds in zip(families, known, strict=True):
        for kind in family.kinds.keys() - kinds:
            del family.kinds[kind]
    return names


@cache
def short_scenario(name):
    return load(name)["scenario"].override({"num_rounds": 4})


def test_every_example_is_tested_and_short():
    paths = sorted(EXAMPLES.glob("own_*.py"))
    assert [path.stem for path in paths] == sorted(f"own_{name}" for name in [*PARTS, "policy"])
    assert all(len(path.read_text().splitlines()) <= 26 for path in paths)


@pytest.mark.parametrize("name", PARTS)
def test_a_part_changes_the_results_of_evaluate(name):
    section, column = PARTS[name]
    scenario = short_scenario(name)
    usual = scenario.override({section: getattr(cflenv.Scenario(), section)})
    mine, theirs = (evaluate("nearest", each, [0])[column].item() for each in (scenario, usual))
    assert np.isfinite(mine)
    assert mine != pytest.approx(theirs, rel=0.001)


@pytest.mark.parametrize("name", PARTS)
def test_ppo_trains_with_a_part(name):
    scenario = short_scenario(name)
    model = PPO("MultiInputPolicy", cflenv.sb3_env(scenario), n_steps=8, n_epochs=1, seed=0)
    before = model.policy.parameters_to_vector()
    after = model.learn(64).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()
    assert np.isfinite(evaluate(model, scenario, [0])["return"].item())


def test_the_policy_beats_having_no_links_and_plays_in_the_sb3_environment():
    policy = load("policy")["cautious"]
    scenario = cflenv.load_scenario("small", {"num_rounds": 40})
    mine, alone = (evaluate(each, scenario, [0, 1]) for each in (policy, "no_links"))
    assert (mine["return"] > alone["return"]).all()

    env, total = cflenv.sb3_env(scenario), 0
    env.seed(0)
    observations = env.reset()
    for _ in range(40):
        observations, rewards, _, _ = env.step(policy(observations))
        total += rewards.mean()
    expected = evaluate(policy, scenario, [0], evaluation=False)["return"].item()
    assert total == pytest.approx(expected, rel=1e-4)
