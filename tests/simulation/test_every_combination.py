"""Every rule meets every attack in a real step."""

from itertools import cycle

import pytest
import torch
from rule_bench import built_in

import cflenv
from cflenv.aggregation import Rule
from cflenv.attacks import Attack
from cflenv.learning.learners import Learner

TINY = {"data.downsample": 14, "model.hidden": [2], "privacy.kind": "none"}


def play(rule, attack, learner, num_rounds=1, **overrides):
    parts = {"aggregation.kind": rule, "attack.kind": attack, "learner.kind": learner}
    if rule == "centerpoint":
        # It takes three values at most, and with `bayes` a weight makes two.
        scenario = cflenv.load_scenario("odeyomi", parts | {"data.dimension": 1} | overrides)
    else:
        scenario = cflenv.load_scenario("small", TINY | parts | overrides)
    env = cflenv.batched_env(scenario)
    env.reset(0)
    for _ in range(num_rounds):
        step = env.step(torch.ones(1, env.num_agents, *env.action_space.shape))
        assert step.rewards.isfinite().all(), (attack, learner)
        assert env.world.update.start.isfinite().all(), (attack, learner)


@pytest.mark.parametrize(("turn", "rule"), list(enumerate(built_in(Rule))))
def test_every_rule_meets_every_attack(turn, rule):
    """The learners take turns, so that each also meets every rule and every attack."""
    learners = built_in(Learner)
    for index, attack in enumerate(built_in(Attack)):
        if (rule, attack) != ("centerpoint", "backdoor"):
            play(rule, attack, learners[(turn + index) % len(learners)])


@pytest.mark.parametrize(
    "overrides",
    [
        {"network.num_honest": 1},
        {"network.num_byzantine": 0},
        {"links.kind": "clusters"},
        {"clock.kind": "event"},
    ],
    ids=str,
)
def test_unusual_networks(overrides):
    for rule, attack in zip(sorted(set(built_in(Rule)) - {"centerpoint"}), cycle(built_in(Attack))):
        play(rule, attack, "bayes", num_rounds=2, **overrides)
