"""When a run resumes, when it does not, and what becomes of the one that it replaces."""

import importlib
import random
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from scenarios import tiny
from stable_baselines3 import PPO

import cflenv
from cflenv.experiments import train
from cflenv.experiments.training import methods, ppo
from cflenv.policies import load_policy, save_policy
from cflenv.policies.shipped import pretrained_folder

QUICK = {"steps": 64, "num_networks": 1, "ppo_settings": {"n_steps": 4, "batch_size": 32}}
# Each edit turns a 1 into a 2. None shows in the first rounds, so only the content can tell.
PROJECT = {
    "plugin.py": """
import pathlib, cflenv, early_helper
HERE = pathlib.Path(__file__).parent
EARLY = (HERE / "early.txt").read_text()
calls = []
class Toll(cflenv.Reward):
    def __call__(self, costs):
        calls.append(costs)
        with open(HERE / "log.txt", "a") as log:
            log.write("called")
        if len(calls) > 8:
            import late_helper
            (HERE / "late.txt").read_text()
        return {"toll": -costs.power}
UNUSED = 1
""",
    "early_helper.py": "UNUSED = 1",
    "late_helper.py": "UNUSED = 1",
    "early.txt": "1",
    "late.txt": "1",
}


@pytest.fixture(autouse=True)
def quick_and_clean(here, monkeypatch):
    monkeypatch.setattr(ppo, "save_figure", lambda figure, path: None)
    monkeypatch.setattr(ppo, "learning_curve_figure", lambda curve: None)
    kinds = dict(cflenv.Reward.kinds)
    yield
    cflenv.Reward.kinds.clear()
    cflenv.Reward.kinds.update(kinds)


def kill(*args, **kwargs):
    raise KeyboardInterrupt


def begin(scenario, **options):
    with pytest.raises(KeyboardInterrupt):
        train(scenario, "run", report=kill, **QUICK | options)


def resume(scenario, **options):
    rows = []
    train(scenario, "run", report=rows.append, **QUICK | options)
    return [row["steps"] for row in rows]


def write(folder, files):
    Path(folder).mkdir(exist_ok=True)
    for name, text in files.items():
        Path(folder, name).write_text(text)


def weights(folder):
    return Path(folder, "policy.safetensors").read_bytes()


def test_a_plugins_run_resumes_only_while_all_that_it_read_is_unchanged():
    write("project", PROJECT)
    Path("toll.toml").write_text(Path("tiny.toml").read_text().split("[reward]")[0])
    with open("toll.toml", "a") as file:
        file.write('[reward]\nkind = "toll"')
    begin("toll.toml", plugins=["project/plugin.py"])
    for name, text in PROJECT.items():
        write("project", {name: text.replace("1", "2")})
        with pytest.raises(FileExistsError, match=rf"before \S*{name} changed"):
            resume("toll.toml", plugins=["project/plugin.py"])
        write("project", {name: text})

    del cflenv.Reward.kinds["toll"]
    write("copy", PROJECT | {"early.txt": "2"})
    with pytest.raises(FileExistsError, match=r"copy.early\.txt changed"):
        resume("toll.toml", plugins=["copy/plugin.py"])
    write("copy", PROJECT)
    assert resume("toll.toml", plugins=["copy/plugin.py"]) == [64]


def test_an_imported_parts_own_imports_count(here, monkeypatch):
    files = {
        "my_part.py": "import cflenv\nfrom my_fees import FEE\nclass Fee(cflenv.Reward):\n"
        "    def __call__(self, costs): return {'fee': -FEE * costs.power}",
        "my_fees.py": "FEE = 1",
        "my_plots.py": "",
    }
    write(".", files)
    monkeypatch.syspath_prepend(here)
    part, *_ = (importlib.import_module(name.removesuffix(".py")) for name in files)
    scenario = tiny({"reward": part.Fee()})
    begin(scenario)
    write(".", {"my_fees.py": "FEE = 2"})
    with pytest.raises(FileExistsError, match=r"my_fees\.py changed"):
        resume(scenario)
    write(".", files | {"my_plots.py": "WIDTH = 2"})
    assert resume(scenario) == [64]
    for name in files:
        del sys.modules[name.removesuffix(".py")]


def test_a_change_that_no_file_shows_is_found_by_playing():
    fee, generator = 1.0, np.random.default_rng(0)

    class Moody(cflenv.Reward):
        def __call__(self, costs):
            free = torch.ones_like(costs.power)
            return {"fee": -fee * free, "mood": generator.random() * free}

    scenario = tiny({"reward": Moody()})
    begin(scenario)
    fee = 1.01
    with pytest.raises(FileExistsError, match=r"reward_fee in round 1 was 1 and is now 1\.01"):
        resume(scenario)
    fee = 1.00001
    assert resume(scenario) == [64]


def write_data(version):
    samples, labels = np.eye(40) + version, np.arange(40) % 2
    np.savez("data.npz", x_train=samples, y_train=labels, x_test=samples, y_test=labels)
    return tiny({"data.source": "data.npz", "privacy.kind": "none"}), {}


def write_data_folder(version):
    for split in ("train", "t10k"):
        images = np.array([0x803, 40, 4, 4], ">u4").tobytes() + bytes([9] * 640)
        labels = np.array([0x801, 40], ">u4").tobytes() + bytes([version, 1 - version] * 20)
        Path(f"{split}-images-idx3-ubyte").write_bytes(images)
        Path(f"{split}-labels-idx1-ubyte").write_bytes(labels)
    Path("train.log").write_text("not read" * len(list(Path().iterdir())))
    return tiny({"data.source": ".", "privacy.kind": "none"}), {}


def write_trace(version):
    rows = (f"n{node},{t},{10 * node},{version}\n" for node in range(12) for t in (0, 9))
    Path("trace.csv").write_text("id,t,x,y\n" + "".join(rows))
    return tiny({"mobility.kind": "trace", "mobility.path": "trace.csv"}), {}


def write_teacher(version):
    policy = load_policy(pretrained_folder(tiny()))
    policy.action_net.bias.data += version
    save_policy(policy, "teacher")
    return tiny({"num_rounds": 1}), {"teacher": "teacher"}


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (write_data, "data.npz"),
        (write_data_folder, "train-labels"),
        (write_trace, "trace.csv"),
        (write_teacher, "policy.safetensors"),
    ],
)
def test_a_changed_input_is_named_and_a_rewritten_one_resumes(make, name):
    scenario, options = make(0)
    begin(scenario, **options)
    make(1)
    with pytest.raises(FileExistsError, match=f"{name}.* changed"):
        resume(scenario, **options)
    make(0)
    assert resume(scenario, **options) == [64]


def test_a_refusal_names_each_key_with_both_values():
    begin(tiny())
    with pytest.raises(FileExistsError) as refusal:
        resume(tiny({"attack.kind": "alie"}), seed=1)
    assert (
        "another scenario.attack.kind ('random' there, 'alie' now) and seed (0 there, 1 now);"
    ) in str(refusal.value)


@pytest.mark.parametrize("victim", [(methods, "imitate"), (PPO, "learn")])
def test_an_overwriting_run_keeps_the_old_one_and_resumes_from_an_early_kill(monkeypatch, victim):
    scenario, options = tiny({"num_rounds": 1}), {"teacher": "oracle", "seed": 1, "layer": "mlp"}
    train(scenario, "whole", **QUICK | options)
    resume(scenario)
    old = weights("run")
    write("run", {"results.png": "of the old run", "notes.txt": "mine"})
    with monkeypatch.context() as patch:
        patch.setattr(*victim, kill)
        begin("run/scenario.toml", overwrite=True, **options)
    assert resume("run/scenario.toml", **options) == [32, 64]
    assert (weights("run"), weights("run/earlier")) == (weights("whole"), old)
    assert not Path("run/results.png").exists()
    assert Path("run/notes.txt").exists()


def test_a_run_that_only_logged_before_its_kill_resumes(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PPO, "learn", kill)
        begin(tiny(), tensorboard=True)
    assert resume(tiny(), tensorboard=True) == [32, 64]


@pytest.mark.parametrize("mistake", [{"layer": "gnc"}, {"teacher": "orcle"}, {"teacher": "run"}])
def test_a_mistaken_overwrite_leaves_the_run_in_place(mistake):
    shutil.copytree(pretrained_folder(tiny()), "run")
    with pytest.raises(ValueError, match=r"did you mean|its own teacher"):
        resume(tiny(), overwrite=True, **mistake)
    assert weights("run") == weights(pretrained_folder(tiny()))


def test_training_neither_depends_on_nor_changes_the_callers_settings():
    def state():
        draws = random.getstate(), np.random.get_state()[1].tolist()  # noqa: NPY002
        settings = torch.get_num_threads(), torch.get_default_dtype()
        return draws, torch.get_rng_state().tolist(), settings, torch.is_autocast_enabled("cpu")

    train(tiny(), "plain", **QUICK)
    threads = []
    torch.set_num_threads(2), torch.set_default_dtype(torch.float64), torch.rand(1)
    try:
        with torch.autocast("cpu"):
            before = state()
            train(
                tiny(), "run", report=lambda row: threads.append(torch.get_num_threads()), **QUICK
            )
            assert state() == before
    finally:
        torch.set_num_threads(1), torch.set_default_dtype(torch.float32)
    assert (threads, weights("run")) == ([1, 1], weights("plain"))
