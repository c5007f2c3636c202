import hashlib
import json

import numpy as np
import pytest
from scenarios import tiny

import cflenv
from cflenv.experiments import evaluate, load_recording, record
from cflenv.experiments.evaluation import episodes


@pytest.fixture
def batches_of_two(monkeypatch):
    monkeypatch.setattr(episodes, "batch_size", lambda scenario, torch_device: 2)


def files(folder):
    return {path.name: path.read_bytes() for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("controls", [[], ["weights", "power", "bits", "noise"]], ids=len)
@pytest.mark.parametrize("kind", ["scores", "binary", "choice"])
def test_the_stored_actions_replay_the_stored_episodes(kind, controls, tmp_path):
    scenario = tiny({"action.kind": kind, "action.controls": controls, "attack.links": "policy"})
    levels = {"power": 1} if controls else None
    record("trust", scenario, [4, 2], tmp_path, epsilon=0.3, state=True, levels=levels)
    recorded = load_recording(tmp_path)
    data, env = recorded.arrays(), cflenv.batched_env(recorded.scenario, 2)
    seen = env.reset(data["seeds"].tolist())
    for round in range(5):
        assert all(
            (data[f"observations/{k}"][:, round] == v.numpy()).all() for k, v in seen.items()
        )
        assert (data["state"][:, round] == env.state().numpy()).all()
        if kind != "scores":
            assert (data["action_masks"][:, round] == env.action_masks().numpy()).all()
        if round < 4:
            actions = data["actions"][:, round]
            assert env.action_space.contains(actions[0, 0].astype(env.action_space.dtype))
            seen, rewards, truncated, info = env.step(actions)
            assert (data["rewards"][:, round] == rewards.numpy()).all()
            assert (data["truncated"][:, round] == truncated.numpy()).all()
            assert all((data[f"info/{k}"][:, round] == v.numpy()).all() for k, v in info.items())
    assert np.isnan(data["info/accuracy"][:, :-1]).all()


@pytest.mark.parametrize("options", [{}, {"evaluation": True}])
def test_it_plays_training_episodes_unless_told(options, tmp_path, batches_of_two):
    recorded = record("clustered", tiny(), range(3), tmp_path, **options)
    expected = evaluate("clustered", tiny(), range(3), evaluation=bool(options))["return"]
    returns = recorded.arrays(["rewards"])["rewards"].sum(1).mean(1)
    np.testing.assert_allclose(returns, expected, rtol=1e-5)
    assert [len(batch["seeds"]) for batch in recorded.batches()] == [2, 1]
    assert (recorded.about.evaluation, recorded.about.policy) == (bool(options), "clustered")
    assert recorded.scenario.links.kind == "clusters"


def test_exploration_is_as_frequent_as_asked_and_even_among_the_allowed_options(tmp_path):
    scenario = tiny({"action.kind": "choice"})
    data = record("no_links", scenario, range(20), tmp_path, epsilon=0.5).arrays()
    explored, actions, masks = data["explored"], data["actions"], data["action_masks"][:, :-1]
    assert explored.mean() == pytest.approx(0.5, abs=0.08)  # 4 standard errors
    assert not actions[~explored].any()
    assert np.take_along_axis(masks, actions[..., None], -1).all()
    nobody = (1 / masks.sum(-1))[explored].mean()
    assert (actions[explored] == 0).mean() == pytest.approx(nobody, abs=0.09)


def test_a_recording_is_replaced_only_when_told_and_only_by_a_whole_one(tmp_path, batches_of_two):
    def fails_later(seen):
        return seen["mutual"] if len(seen["mutual"]) > 8 else 1 / 0

    record("nearest", tiny(), [0], tmp_path)
    before = files(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite"):
        record("nearest", tiny(), [1], tmp_path)
    with pytest.raises(ZeroDivisionError):
        record(fails_later, tiny(), range(3), tmp_path, overwrite=True)
    assert files(tmp_path) == before
    record("nearest", tiny(), [1], tmp_path, overwrite=True)
    assert load_recording(tmp_path).arrays()["seeds"].tolist() == [1]
    assert len(files(tmp_path)) == 2


def test_damage_is_named(tmp_path):
    record("nearest", tiny(), [0], tmp_path)
    index, (batch,) = tmp_path / "recording.json", tmp_path.glob("*.npz")
    sound = json.loads(index.read_bytes())

    def refused(message, fields=sound):
        index.write_text(fields if isinstance(fields, str) else json.dumps(fields))
        with pytest.raises(ValueError, match=message):
            load_recording(tmp_path).arrays()

    with pytest.raises(ValueError, match="did you mean 'rewards'"):
        load_recording(tmp_path).arrays(["reward"])
    refused("is damaged", json.dumps(sound)[:-9])
    refused("no table", [])
    refused("needs a newer cflenv", sound | {"format_version": 2})
    refused("batches", sound | {"batches": []})
    refused("sha256", sound | {"batches": [{"seeds": [0], "sha256": "../other"}]})
    refused("other seeds", sound | {"batches": [sound["batches"][0] | {"seeds": [1]}]})
    batch.write_bytes(batch.read_bytes()[:-1])
    refused("checksum")
    np.savez(batch, seeds=[0], actions=np.array([print], object))
    digest = hashlib.sha256(batch.read_bytes()).hexdigest()
    batch.rename(tmp_path / f"episodes-{digest[:16]}.npz")
    refused("allow_pickle", sound | {"batches": [{"seeds": [0], "sha256": digest}]})
    refused("is missing")
    index.unlink()
    with pytest.raises(ValueError, match="not a finished recording"):
        load_recording(tmp_path)


def test_the_command(command, here):
    line = 'record --policy nearest --scenario tiny.toml --set action.controls=["power"] --seeds 2'
    code, _, said = command(line)
    assert code == 1
    assert "--level power=1" in said
    assert not [*(here / "runs").iterdir()]
    assert command(f"{line} --first-seed 5 --level power=1 --state")[0] == 0
    data = load_recording(here / "runs" / "record").arrays(["seeds", "actions", "state"])
    assert data["seeds"].tolist() == [5, 6]
    assert (data["actions"][..., -1] == 1).all()
