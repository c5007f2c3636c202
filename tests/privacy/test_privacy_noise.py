"""Clipping, noise and ε."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from privacy_helpers import OPEN, played
from scenarios import tiny
from scipy.optimize import brentq
from scipy.stats import norm

from cflenv.scenario import ScenarioError
from cflenv.simulation.protocol import epsilon


def first_update(overrides):
    env, _ = next(played(OPEN | overrides, seeds=range(16)))
    return env.evidence.update


def test_clipping_bounds_the_whole_update_and_keeps_its_direction():
    plain, clipped = first_update({}), first_update({"privacy.clip_norm": 0.01})
    change = plain.message - plain.start
    expected = 0.01 * change / change.norm(dim=-1, keepdim=True)
    assert (clipped.message - clipped.start).allclose(expected, atol=1e-6)


def test_means_precisions_and_the_loss_all_get_their_noise():
    quiet = first_update({"privacy.clip_norm": 2.0})
    loud = first_update({"privacy.clip_norm": 2.0, "privacy.noise_multiplier": 0.1})
    means, precisions = (loud.message - quiet.message).chunk(2, -1)
    assert means.std().item() == pytest.approx(0.2, rel=0.03)
    # Negative precisions are raised to the prior's, which leaves the upper half of the noise.
    assert precisions[precisions > 0].square().mean().sqrt().item() == pytest.approx(0.2, rel=0.04)
    assert loud.message.chunk(2, -1)[1].min() == 0
    assert (loud.loss - quiet.loss).std().item() == pytest.approx(0.1 * 5 / 2, rel=0.3)


def test_receivers_get_the_released_message():
    noise = {"privacy.clip_norm": 1.0, "privacy.noise_multiplier": 0.1}
    for env, _ in played(OPEN | noise):
        assert torch.equal(env.evidence.exchanges[0].inbox.pool, env.evidence.update.message)
        assert torch.equal(env.world.announcement.loss, env.world.update.loss)


@given(st.floats(0.01, 50), st.integers(1, 200))
def test_epsilon_bounds_the_exact_one_of_the_composed_gaussian(multiplier, num_rounds):
    shift = 2 / multiplier * math.sqrt(2 * num_rounds)

    def excess(eps):
        tail = math.exp(eps + norm.logcdf(-eps / shift - shift / 2))
        return norm.cdf(-eps / shift + shift / 2) - tail - 1e-5

    exact = brentq(excess, 0, shift**2 + 10 * shift)
    noise = {"clip_norm": 1.0, "noise_multiplier": multiplier}
    assert exact <= epsilon(tiny({"privacy": noise, "num_rounds": num_rounds})) <= 1.15 * exact


def test_there_is_no_epsilon_without_noise_or_under_a_rule_that_reads_the_data():
    noise = {"privacy.clip_norm": 1.0, "privacy.noise_multiplier": 1.0}
    assert epsilon(tiny({"privacy.clip_norm": 1.0})) == math.inf
    assert epsilon(tiny(noise | {"aggregation.kind": "ubar"})) == math.inf
    with pytest.raises(ScenarioError, match="set clip_norm too"):
        tiny({"privacy.noise_multiplier": 1.0})
