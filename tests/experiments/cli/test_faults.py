"""Damaged files, full disks and results that are in the way, mostly through the command line."""

import json
import shutil
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open
from safetensors.torch import load, save
from scenarios import tiny

from cflenv.experiments import benchmark, evaluate, sweep, train
from cflenv.experiments.common.output import claim
from cflenv.experiments.leakage.audit import audit
from cflenv.policies import load_policy, save_policy
from cflenv.policies.shipped import pretrained_folder

pytestmark = pytest.mark.usefixtures("here", "no_report")

TINY = "--scenario tiny.toml"
WRITERS = {
    "audit": f"audit {TINY} --policy no_links --seeds 1",
    "benchmark": f"benchmark {TINY} --policy nearest --seeds 1 --workers 1",
    "demo": f"demo {TINY} --steps 1 --seeds 1",
    "evaluate": f"evaluate {TINY} --policy nearest --seeds 1",
    "reproduce": "reproduce ablations --quick",
    "speed": "speed training --seconds 0",
    "sweep": f"sweep {TINY} --steps 1 --seeds 1 --workers 1",
    "train": f"train {TINY} --steps 1 --networks 1",
}


def refusal(command, line):
    code, out, err = command(line)
    assert (code, out) == (1, "")
    (message,) = (each for each in err.splitlines() if each.startswith("error: "))
    assert err.endswith(message + "\n")
    return message


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if path.name != ".lock"}


@contextmanager
def disk_full_after(num_bytes):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (num_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture
def checkpoint(here):
    return shutil.copytree(pretrained_folder(tiny()), here / "saved")


def with_nan(content):
    return save({name: value * np.nan for name, value in load(content).items()})


@pytest.mark.parametrize("name", ["evaluate", "benchmark"])
@pytest.mark.parametrize(
    ("suffix", "damage", "cause"),
    [
        ("json", lambda content: content[:50], "is damaged"),
        ("json", lambda content: b"[" * 100_000, "is damaged"),
        ("json", lambda content: b'{"Statement": []}', "cflenv did not write it"),
        ("json", lambda content: b'{"format_version": 2}', "needs a newer cflenv"),
        ("safetensors", lambda content: content[:-1], "is damaged"),
        ("safetensors", lambda content: b"cbuiltins\nopen\n(Vran\nVw\ntR.", "is damaged"),
        ("safetensors", with_nan, "holds NaN"),
    ],
)
def test_a_bad_checkpoint_is_named(command, checkpoint, name, suffix, damage, cause):
    path = checkpoint / f"policy.{suffix}"
    path.write_bytes(damage(path.read_bytes()))
    message = refusal(command, f"{name} {TINY} --policy saved")
    assert str(Path("saved", path.name)) in message
    assert cause in message
    assert not Path("ran").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_checkpoint_that_notepad_saved_plays_as_before(checkpoint, encoding):
    path = checkpoint / "policy.json"
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    mine, shipped = (evaluate(each, tiny(), [0]) for each in (checkpoint, "pretrained"))
    assert mine["return"].item() == shipped["return"].item()


def test_a_full_disk_leaves_both_files_of_a_checkpoint_as_they_were(checkpoint):
    before, policy = contents(checkpoint), load_policy(checkpoint)
    policy.action_net.weight.data += 1
    # There is room for the weights, but not for the description.
    with disk_full_after(500_000), pytest.raises(OSError, match=r"policy\.json"):
        save_policy(policy, checkpoint, {"note": "x" * 600_000})
    assert contents(checkpoint) == before


@pytest.mark.parametrize(
    ("factor", "notes", "cause"),
    [
        (float("nan"), {}, "NaN"),
        (1, {"format_version": "2"}, "newer"),
        (1, {"curve": "["}, "damaged"),
    ],
)
def test_a_bad_progress_file_is_named_and_spares_the_policy(here, factor, notes, cause):
    run = here / "run"
    train(tiny(), run, steps=1, num_networks=1)
    path = run / "progress.safetensors"
    with safe_open(path, "pt") as file:
        notes = file.metadata() | notes
    weights = {name: factor * each for name, each in load(path.read_bytes()).items()}
    path.write_bytes(save(weights, notes))
    before = contents(run)
    with pytest.raises(ValueError, match=f"progress.safetensors.*{cause}"):
        train(tiny(), run, steps=1, num_networks=1)
    assert contents(run) == before


def test_endless_seeds_are_refused():
    with pytest.raises(ValueError, match="10,000 seeds"):
        evaluate("nearest", tiny(), range(10**12))


def test_a_kill_in_a_write_leaves_the_old_file(here):
    (here / "result").write_text("old")
    code = (
        "import os, pathlib; from cflenv.common.files import write_atomically;"
        "os.fsync = lambda file: os._exit(9); write_atomically(pathlib.Path('result'), b'new')"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert (here / "result").read_text() == "old"


@pytest.mark.parametrize("name", WRITERS)
def test_a_command_keeps_out_of_a_folder_that_is_used_or_in_use(command, here, name):
    with claim(here / "a"):
        assert "another run" in refusal(command, f"{WRITERS[name]} --out a --overwrite")
    (here / "a/summary.csv").write_text("earlier")
    assert "--overwrite" in refusal(command, f"{WRITERS[name]} --out a")
    assert list(contents("a").values()) == [b"earlier"]
    assert "is a file" in refusal(command, f"{WRITERS[name]} --out tiny.toml")


def test_a_finished_demo_and_an_audit_are_not_replaced_unasked(command, here):
    (here / "a").mkdir()
    for name in ("progress.safetensors", "results.png", "links.csv"):
        (here / "a" / name).touch()
    assert "finished comparison" in refusal(command, f"{WRITERS['demo']} --out a")
    with pytest.raises(FileExistsError):
        audit("no_links", tiny(), "a", seeds=[0])
    audit("no_links", tiny(), "a", seeds=[0], overwrite=True)
    assert not (here / "a/links.csv").exists()


def test_another_benchmark_sets_the_earlier_files_aside(here):
    def run(policy, **options):
        benchmark(policy, tiny(), seeds=[0], tune=False, out="a", **options)
        return {path.name: path.read_bytes() for path in (here / "a").glob("[!.]*.*")}

    first = run("nearest")
    assert run("nearest") == first
    assert not list(here.glob("a/earlier*"))
    second = run("oracle")
    assert {path.name: content for path, content in contents("a/earlier").items()} == first
    (here / "a/benchmark.json").write_text('{"format_version": 2}')
    assert run("oracle") == second
    assert json.loads((here / "a/earlier-2/benchmark.json").read_text()) == {"format_version": 2}
    run("random", overwrite=True)
    assert not (here / "a/earlier-3").exists()


@pytest.mark.parametrize(
    "edit", [lambda text: text.replace("[-", "["), lambda text: "[]", lambda text: "{}"]
)
def test_an_edited_or_foreign_job_file_is_computed_again(here, edit):
    before = benchmark("nearest", tiny(), seeds=[0], tune=False, out="a").rounds
    (job,) = here.glob("a/.jobs/*.json")
    job.write_text(edit(job.read_text()))
    assert benchmark("nearest", tiny(), seeds=[0], tune=False, out="a").rounds.equals(before)


def test_a_sweep_mends_a_cut_file_and_keeps_its_earlier_table(here):
    quick = {"steps": 1, "num_networks": 1, "ppo_settings": {"n_steps": 4, "batch_size": 32}}
    table = sweep(tiny(), "a", seeds=[0], **quick)
    curve = here / "a/seed-0/learning_curve.csv"
    curve.write_bytes(curve.read_bytes()[:-30])
    assert sweep(tiny(), "a", seeds=[0], **quick).equals(table)
    assert (here / "a/earlier/seed-0-edited/learning_curve.csv").exists()
    sweep(tiny(), "a", seeds=[1], **quick)
    assert pd.read_csv("a/earlier-2/sweep.csv")["seed"].tolist() == [0]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate --policy mine.py:number", "got int"),
        ("evaluate --policy mine.py:Needy", "needs arguments"),
        ("evaluate --policy ./mine:Needy", "neither a .py file"),
        ("evaluate --policy nearest --scenario ~nobody-at-all/a.toml", "no scenario file"),
        ("evaluate --policy nearest --set data.source=~nobody-at-all/a.npz", "no file or folder"),
        ("evaluate --policy nearest --set data.source=vast", "past the limit of 1,000,000,000"),
        ("evaluate --policy nearest --set data.source=ids.npz", "1,001 classes"),
        ("demo --set data.source=minst", "did you mean 'mnist'"),
        ("render --policy nearst", "did you mean 'nearest'"),
        ("render --set num_rounds=4001", "set --every to 3 or more"),
        ("audit --policy nearst", "did you mean 'nearest'"),
        ("audit --policy nearest --restarts 101", "restarts: the limit is 100"),
        ("benchmark --tests 10001", "from 1 to 10,000"),
        ("benchmark --grid num_rounds={many} --grid radio.num_bands={many}", "10,201 variants"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_no_folder(command, here, line, cause):
    (here / "mine.py").write_text("number = 3\nclass Needy:\n    def __init__(self, size): ...\n")
    (here / "vast").mkdir()
    for split in ("train", "t10k"):
        header = struct.pack(">4I", 0x803, 10**7, 28, 28)
        (here / f"vast/{split}-images-idx3-ubyte").write_bytes(header)
        (here / f"vast/{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 0x801, 0))
    samples, ids = np.zeros((1001, 1)), np.arange(1001)
    np.savez("ids.npz", x_train=samples, y_train=ids, x_test=samples, y_test=ids)
    assert cause in refusal(command, line.format(many=",".join(map(str, range(1, 102)))))
    assert not list(here.glob("runs/*"))


@pytest.mark.parametrize(
    "partition", [{"kind": "iid"}, {"alpha": 0.01}, {"kind": "shards"}], ids=str
)
def test_a_hundred_devices_share_five_samples(partition):
    samples, labels = np.eye(7), np.arange(7) % 2
    np.savez("few.npz", x_train=samples, y_train=labels, x_test=samples, y_test=labels)
    data = {"source": "few.npz", "validation_size": 2}
    crowd = {"network.num_honest": 100, "privacy.kind": "none"}
    table = evaluate("nearest", tiny({"data": data, "partition": partition} | crowd), [0])
    assert np.isfinite(table.select_dtypes("number")).all(axis=None)
