import copy
import importlib
import sys

import pytest
import torch
from scenarios import tiny

import cflenv

torchrl_envs = pytest.importorskip("torchrl.envs")
collectors = pytest.importorskip("torchrl.collectors")

CONTROLS = ["weights", "power", "bits", "noise"]
ACTION, INFO = ("agents", "action"), ("agents", "info")


def same_observations(given, expected):
    seen = given["agents", "observation"]
    return {*seen.keys()} == {*expected} and all(seen[k].equal(v) for k, v in expected.items())


@pytest.mark.parametrize("controls", [[], CONTROLS], ids=["links", "controls"])
@pytest.mark.parametrize("kind", ["scores", "binary", "choice"])
def test_it_keeps_its_specs_and_plays_as_the_batched_environment(kind, controls):
    links = "policy" if controls else "all"
    scenario = tiny({"action.kind": kind, "action.controls": controls, "attack.links": links})
    env, plain = cflenv.torchrl_env(scenario, 2), cflenv.batched_env(scenario, 2)
    torchrl_envs.check_env_specs(env)
    env.set_seed(3)
    played = env.rollout(99)
    assert played.batch_size == (2, 4)
    assert same_observations(played[:, 0], plain.reset(3))
    for now in played.unbind(1):
        if kind != "scores":
            assert now["agents", "action_mask"].equal(plain.action_masks())
        assert plain.action_space.contains(
            now[ACTION][0, 0].numpy().astype(plain.action_space.dtype)
        )
        step, after = plain.step(now[ACTION]), now["next"]
        assert same_observations(after, step.observations)
        assert after["state"].equal(plain.state())
        assert after["agents", "reward"][..., 0].equal(step.rewards)
        assert after["truncated"][:, 0].equal(step.truncated)
        assert after["done"].equal(after["truncated"])
        assert not after["terminated"].any()
        assert all(after[INFO][name][..., 0].equal(value) for name, value in step.info.items())
        assert (after[INFO]["honest"].sum(1) == plain.num_honest).all()
        assert after[INFO]["accuracy"].isnan().all() != step.truncated.all()


def test_networks_reset_and_end_on_their_own():
    env, alone = cflenv.torchrl_env(tiny(), 2), cflenv.batched_env(tiny())
    now = env.reset(seed=[5, 9])
    for _ in range(2):
        _, now = env.step_and_maybe_reset(env.rand_action(now))
    first = now["state"][0].clone()
    now = env.reset(now.set("_reset", torch.tensor([[False], [True]])))
    alone.reset(9)
    assert now["state"][0].equal(first)
    torch.testing.assert_close(now["agents", "observation", "loss"][1:], alone.reset()["loss"])

    ended = []
    for _ in range(4):
        played, now = env.step_and_maybe_reset(env.rand_action(now))
        ended.append(played["next", "truncated"][:, 0].tolist())
        assert played["next"][INFO]["accuracy"][:, 0, 0].isfinite().tolist() == ended[-1]
    assert ended == [[False, False], [True, False], [False, False], [False, True]]


def test_a_collector_goes_on_to_each_seeds_next_episode():
    scenario = tiny({"action.kind": "choice"})
    collector = collectors.Collector(
        cflenv.torchrl_env(scenario, 2), frames_per_batch=16, total_frames=16
    )
    collector.set_seed(7)
    collector.reset()
    (played,), plain = collector, cflenv.batched_env(scenario, 2)
    plain.reset(7)
    for now in played.unbind(1):
        if plain.finished.all():
            plain.reset()
        assert now["next", "agents", "reward"][..., 0].equal(plain.step(now[ACTION]).rewards)


def test_a_copy_goes_on_identically():
    env = cflenv.torchrl_env(tiny())
    now = env.rand_action(env.reset(seed=0))
    one, other = (each.step(now.clone())["next"] for each in (copy.deepcopy(env), env))
    assert one["agents", "reward"].equal(other["agents", "reward"])


def test_bad_steps_are_named():
    env = cflenv.torchrl_env(tiny({"action.kind": "choice"}))
    now = env.reset()
    with pytest.raises(KeyError, match="needs the actions"):
        env.step(now)
    with pytest.raises(ValueError, match="whole numbers from 0 to 6"):
        env.step(now.set(ACTION, torch.full((1, 8), 7)))


def test_without_torchrl_the_error_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "cflenv.envs.torch_rl", raising=False)
    monkeypatch.setitem(sys.modules, "tensordict", None)
    with pytest.raises(ImportError, match=r"cflenv\[torchrl\]"):
        importlib.import_module("cflenv.envs.torch_rl")
