"""Clipping, noise and ε."""

import math
from dataclasses import dataclass, replace

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from opacus.accountants import RDPAccountant
from privacy_helpers import LOSSLESS, OPEN, played
from scenarios import tiny
from scipy.stats import chi, kstest, norm

import cflenv
from cflenv.common.randomness import Random
from cflenv.common.tensors import map_tree
from cflenv.learning.classification import Classification
from cflenv.privacy import Privacy
from cflenv.privacy.normals import long_tailed_normal
from cflenv.scenario import ScenarioError
from cflenv.simulation.protocol import epsilon

NOISE = {"privacy.clip_norm": 1.0, "privacy.noise_multiplier": 1.0}
RANDOM = Random(torch.tensor([7]), torch.tensor([0]))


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


def exact_delta(eps, multiplier, num_releases):
    """Of composed Gaussian mechanisms, in closed form."""
    shift = 2 / multiplier * math.sqrt(num_releases)
    tail = math.exp(eps + norm.logcdf(-eps / shift - shift / 2))
    return norm.cdf(-eps / shift + shift / 2) - tail


def reported(multiplier, num_rounds):
    noise = {"clip_norm": 1.0, "noise_multiplier": multiplier}
    return epsilon(tiny({"privacy": noise, "num_rounds": num_rounds}))


@given(st.floats(0.01, 50), st.integers(1, 200))
@example(1.0, 1)
def test_epsilon_bounds_the_exact_one_of_the_composed_gaussian(multiplier, num_rounds):
    eps, num_releases = reported(multiplier, num_rounds), 2 * num_rounds + 1
    assert exact_delta(eps, multiplier, num_releases) <= 1e-5
    assert exact_delta(eps / 1.15, multiplier, num_releases) >= 1e-5


@pytest.mark.parametrize("links", ["threshold", "clusters"])
def test_epsilon_counts_each_loss_that_is_observed_and_each_message_that_is_sent(links):
    env = cflenv.batched_env(tiny(LOSSLESS | NOISE | {"links.kind": links}), 1)
    seen, accountant = [env.reset(0)["loss"]], RDPAccountant()
    while not env.finished.any():
        seen.append(env.step(torch.ones(1, 8, 6)).observations["loss"])
        seen.append(env.evidence.exchanges[0].inbox.pool)
    for _ in seen:
        accountant.step(noise_multiplier=0.5, sample_rate=1)
    assert epsilon(env.scenario) == pytest.approx(accountant.get_epsilon(1e-5), rel=2e-3)


def all_that_others_see(scenario, monkeypatch, released):
    """Of an episode that notes what device 0 releases, or repeats that while it holds other data.

    Only what ε counts is repeated: the update after the last round is not.
    """
    replaying, protect = bool(released), Privacy.protect

    def pinned(self, setup, update, random):
        update, round = protect(self, setup, update, random), int(random.round)
        if not replaying:
            released.append((update.loss[:, 0].clone(), (update.message - update.start)[:, 0]))
        update.loss[:, 0], change = released[round]
        if round < scenario.num_rounds:
            update.message[:, 0] = update.start[:, 0] + change
        return update

    def deal(*arguments, original=Classification.deal):
        data = original(*arguments)
        for table in (data.rows, data.count):
            table[:, 0] = table[:, int(replaying)]
        return data

    with monkeypatch.context() as patch:
        patch.setattr(Privacy, "protect", pinned)
        patch.setattr(Classification, "deal", deal)
        env = cflenv.batched_env(scenario, 1)
        # A policy may put all that it observes into its links, so device 0's observation counts.
        seen = [*env.reset(0).values()]
        while not env.finished.any():
            seen += env.step(torch.ones(1, 8, 6)).observations.values()
            seen += [exchange.received.pool for exchange in env.evidence.exchanges]
    return torch.cat([each.flatten() for each in seen])


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"links.kind": "clusters"},
        {"network.mean_online_s": 2.0},
        {"clock.kind": "event"},
        {"attack.kind": "ipm"},
        {"attack.reported_loss": "forged"},
        {"attack.kind": "alie", "attack.search": True, "aggregation.kind": "balance"},
        {"attack.kind": "adaptive"},
        {"attack.kind": "mixed", "attack.attacks": ["ipm", "adaptive"]},
        {"attack.kind": "agent"},
        {"aggregation.kind": "guarded"},
        {"aggregation.kind": "learned"},
        {"reward.loss_on": "local"},
        {"reward.loss_on": "local", "observation.kind": "yang"},
    ],
    ids=str,
)
def test_epsilon_is_finite_just_where_data_shows_only_in_what_it_counts(overrides, monkeypatch):
    quiet = {"privacy.noise_multiplier": 0.001}
    scenario, released = tiny(LOSSLESS | NOISE | quiet | overrides), []
    first, second = (all_that_others_see(scenario, monkeypatch, released) for _ in range(2))
    assert torch.equal(first, second) == math.isfinite(epsilon(scenario))


def test_the_draws_are_independent_standard_normals():
    draws = long_tailed_normal(RANDOM, "noise", 100, 2000)[0]
    assert kstest(draws.flatten(), "norm").pvalue > 1e-3
    assert (draws.abs() > 3).sum() == pytest.approx(200_000 * 2 * norm.sf(3), abs=93)  # 4 errors
    pairs = torch.stack(draws.chunk(2, -1)).flatten(1)
    assert torch.cat([pairs, pairs.square()]).corrcoef().triu(1).abs().max() < 0.013


def test_a_rows_draws_depend_on_its_episode_alone():
    among_more = long_tailed_normal(Random(torch.tensor([3, 7]), torch.zeros(2).long()), "n", 5, 9)
    assert long_tailed_normal(RANDOM, "n", 2, 9)[0].allclose(among_more[1, :2], rtol=1e-14)


@dataclass(frozen=True)
class Rare(Random):
    """Every draw is 0's nearest, but for one digit of the radius, which is 1/2."""

    place: int

    def uniform(self, stream, *shape):
        return torch.full((1, *shape), 0.5 if stream.endswith(f"radius {self.place}") else 2**-24)


def noise_in_deviations(place):
    """What a device adds to a first value of its message, at these rare draws."""
    env, _ = next(played(OPEN | NOISE))
    rare = Rare(RANDOM.key, RANDOM.round, place)
    update = env.scenario.privacy.protect(env.simulation.protocol, env.evidence.update, rare)
    return update.noise[0, 0, 0].item()


@pytest.mark.parametrize("place", range(7))
def test_the_tail_is_a_gaussians_however_rare_the_draw(place):
    # The radius of two normal draws passes r with probability exp(−r² / 2).
    probability = 2.0 ** (-23 * place - 1)
    assert chi(2).sf(noise_in_deviations(place)) == pytest.approx(probability, rel=1e-3, abs=0)


@pytest.mark.parametrize(("multiplier", "num_rounds"), [(0.25, 1), (0.25, 200), (1, 1), (30, 100)])
def test_delta_holds_with_the_end_of_the_tail_counted(multiplier, num_rounds):
    end, num_values = noise_in_deviations(None), 10**6
    beyond = num_rounds * num_values / 2 * chi(2).sf(end - 2 / multiplier)
    eps = reported(multiplier, num_rounds)
    assert exact_delta(eps, multiplier, 2 * num_rounds + 1) + beyond <= 1e-5


def test_released_values_lie_on_one_grid_whatever_the_data():
    env, _ = next(played(OPEN | NOISE))
    update = env.evidence.update
    update = replace(update, start=torch.zeros_like(update.start))
    released = env.scenario.privacy.protect(env.simulation.protocol, update, RANDOM)
    assert not (released.message * 2**20).frac().any()


def test_noise_is_added_without_reading_a_value():
    env, _ = next(played(OPEN | NOISE))
    # Meta tensors have shapes and no values, so any read of one raises.
    update, random = map_tree(lambda each: each.to("meta"), (env.evidence.update, env.world.random))
    setup = env.simulation.protocol
    setup = replace(setup, least_message=setup.least_message.to("meta"))
    released = env.scenario.privacy.protect(setup, update, random)
    assert released.message.is_meta
    assert released.message.dtype == released.loss.dtype == released.noise.dtype == torch.float32


def test_there_is_no_epsilon_without_noise_or_under_a_rule_that_reads_the_data():
    assert epsilon(tiny({"privacy.clip_norm": 1.0})) == math.inf
    assert epsilon(tiny(NOISE | {"aggregation.kind": "ubar"})) == math.inf
    with pytest.raises(ScenarioError, match="set clip_norm too"):
        tiny({"privacy.noise_multiplier": 1.0})
