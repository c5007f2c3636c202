"""What each kind of action means, against plain loops."""

import numpy as np
import pytest
import torch
from scenarios import tiny

import cflenv


def started(kind, overrides=None):
    # Every link that forms is then delivered.
    settings = {"action.kind": kind, "power.kind": "penalized", "attack.links": "policy"}
    env = cflenv.batched_env(tiny(settings | (overrides or {})), 2)
    return env, env.reset(0)


def heard(env, before):
    """``(network, receiver, sender)`` by public id, which is also an agent's row."""
    inbox, ids = env.evidence.exchanges[0].inbox, before.device_id.tolist()
    return {
        (n, ids[n][i], ids[n][inbox.sender[n, i, s]]) for n, i, s in inbox.valid.nonzero().tolist()
    }


@pytest.mark.parametrize("kind", ["binary", "choice"])
def test_a_link_forms_where_both_ends_ask(kind):
    env, seen = started(kind)
    shape, high = ((2, 12, 6), 2) if kind == "binary" else ((2, 12), 3)
    actions, before = np.random.default_rng(0).integers(high, size=shape), env.world
    asked = {
        (n, i, int(seen["neighbor_id"][n, i, slot]))
        for n, i, slot in np.ndindex(2, 12, 6)
        if (actions[n, i, slot] if kind == "binary" else actions[n, i] == slot + 1)
    }
    env.step(actions)
    assert heard(env, before) == {(n, i, j) for n, i, j in asked if (n, j, i) in asked} != set()


def test_masks_allow_declining_and_the_mutual_neighbors():
    (binary, seen), (choice, _) = started("binary"), started("choice")
    mutual, pairs = seen["mutual"] > 0, binary.action_masks().view(2, 12, 6, 2)
    assert not mutual.all()
    assert pairs[..., 0].all()
    assert choice.action_masks()[..., 0].all()
    assert pairs[..., 1].equal(mutual)
    assert choice.action_masks()[..., 1:].equal(mutual)
    with pytest.raises(ValueError, match="no masks"):
        started("scores")[0].action_masks()


def test_a_masked_request_is_as_good_as_none():
    (env, _), (idle, _) = started("choice"), started("choice")
    masked = env.action_masks().byte().argmin(-1)
    assert masked.any()
    torch.testing.assert_close(env.step(masked), idle.step(torch.zeros(2, 12)), rtol=0, atol=0)


def test_scores_become_the_best_choice_that_can_be_answered():
    env, seen = started("choice")
    scores = torch.randn(2, 12, 6, generator=torch.Generator().manual_seed(0)) - 0.5
    scores[0, 0] = 0
    asks = env.from_scores(scores).scores > 0
    for n, i in np.ndindex(2, 12):
        wanted = [s for s in range(6) if seen["mutual"][n, i, s] and scores[n, i, s] > 0]
        best = sorted(wanted, key=lambda s: -scores[n, i, s])[:1]
        assert asks[n, i].nonzero().flatten().tolist() == best


def test_bits_play_the_episode_of_the_scores_that_they_stand_for():
    scores = torch.randn(2, 12, 6, generator=torch.Generator().manual_seed(0)) + 0.5
    expected, (binary, _) = started("scores")[0].step(scores), started("binary")
    torch.testing.assert_close(binary.step(binary.from_scores(scores)), expected, rtol=0, atol=0)
    torch.testing.assert_close(started("binary")[0].step(scores > 0), expected, rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["binary", "choice"])
def test_links_that_need_a_ranking_are_refused(kind):
    with pytest.raises(cflenv.ScenarioError, match=f"top_half.* ranked.*{kind}"):
        tiny({"action.kind": kind, "links.kind": "top_half"})
