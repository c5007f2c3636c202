from pathlib import Path

import pytest
from stable_baselines3 import PPO

from cflenv.experiments.training import ppo


@pytest.mark.parametrize("name", ["train --networks 1", "demo"])
def test_following_the_hint_resumes_and_an_overwrite_keeps_the_run(
    command, here, monkeypatch, caplog, name
):
    def stop(*args, **kwargs):
        raise KeyboardInterrupt

    monkeypatch.setattr(ppo, "learning_curve_figure", stop)
    line = f"{name} --scenario tiny.toml --steps 1 --out a"
    hint = command(f"{line} --overwrite")[2]
    assert "repeat it with --out a and without --overwrite" in hint
    trained = (here / "a/policy.safetensors").read_bytes()

    monkeypatch.setattr(PPO, "learn", stop)
    (here / "a/policy.safetensors").unlink()
    assert "--overwrite" not in command(line)[2]
    command(f"{line} --overwrite")
    assert (here / "a/earlier/policy.safetensors").read_bytes() == trained
    assert str(Path("a/earlier")) in caplog.text


def test_an_edited_plugin_is_named(command, here, monkeypatch):
    monkeypatch.setattr(ppo, "save_figure", lambda figure, path: None)
    line = "train --scenario tiny.toml --networks 1 --steps 1 --plugin mine.py --out a"
    (here / "mine.py").write_text("fee = 1")
    assert [command(line)[0] for _ in range(2)] == [0, 0]
    (here / "mine.py").write_text("fee = 2")
    assert "mine.py changed" in command(line)[2]
