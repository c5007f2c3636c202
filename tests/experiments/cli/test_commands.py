import json
import subprocess
import sys

import pandas as pd
import pytest
from scenarios import tiny

from cflenv.experiments import train

QUICK = {"steps": 200, "num_networks": 2, "ppo_settings": {"n_steps": 4, "batch_size": 32}}


@pytest.mark.parametrize(
    "method", [{}, {"layer": "attention", "teacher": "oracle", "team": True, "within_budget": True}]
)
def test_a_stopped_run_resumes_to_the_same_weights(tmp_path, method):
    settings = QUICK | method

    def stop(row):
        if row["steps"] > 64:
            raise KeyboardInterrupt

    train(tiny(), tmp_path / "whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(tiny(), tmp_path / "stopped", report=stop, **settings)
    with pytest.raises(FileExistsError, match="another seed"):
        train(tiny(), tmp_path / "stopped", seed=1, **settings)
    rows = []
    train(tiny(), tmp_path / "stopped", report=rows.append, **settings)
    assert [row["steps"] for row in rows] == [192, 256]
    for name in ("policy.safetensors", "learning_curve.csv"):
        assert (tmp_path / "stopped" / name).read_bytes() == (
            tmp_path / "whole" / name
        ).read_bytes()


def test_demo_trains_compares_and_draws(command, tmp_path):
    code, out, _ = command("demo --scenario tiny.toml --steps 1 --seeds 2")
    assert code == 0
    assert all(name in out for name in ("gnn_ppo", "clustered", "accuracy"))
    assert (tmp_path / "runs/demo/results.png").read_bytes().startswith(b"\x89PNG")
    saved = pd.read_csv("runs/demo/summary.csv").iloc[0]
    _, out, _ = command("evaluate --scenario tiny.toml --policy runs/demo --seeds 2 --json")
    assert json.loads(out)[0]["return"] == pytest.approx(saved["return"])


def test_train_logs_to_tensorboard(command, tmp_path):
    _, out, _ = command(
        "train --scenario tiny.toml --steps 1 --networks 1 --tensorboard --out a --json"
    )
    assert json.loads(out)[0]["steps"] == 8 * 25
    assert any(file.stat().st_size for file in (tmp_path / "a/tensorboard").iterdir())


def test_a_file_gives_a_policy_and_a_plugin(command, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import cflenv\n"
        "class FlatFee(cflenv.Reward):\n"
        "    def __call__(self, costs): return {'fee': -2 - 0 * costs.power}\n"
        "def act(seen): return -seen['mutual']\n"
    )
    options = "--scenario tiny.toml --plugin mine.py --set reward.kind=flat_fee --seeds 1 --json"
    (row,) = json.loads(command(f"evaluate --policy mine.py:act {options}")[1])
    assert (row["return"], row["links"]) == (-8, 0)


def test_list_names_what_can_be_chosen(command):
    listed = json.loads(command("list --json")[1])
    assert {"small", "paper"} <= set(listed["presets"])
    assert "top_half" in listed["links.kind"]
    assert "num_rounds = 200" in command("list --scenario paper")[1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("evaluate --policy nearst", "did you mean 'nearest'"),
        ("evaluate --policy runs/none", "no checkpoint"),
        ("evaluate --policy none.py:act", "no Python file"),
        ("evaluate --policy nearest --scenario smal", "did you mean 'small'"),
        ("evaluate --policy nearest --set num_rounds", "KEY=VALUE"),
        ("evaluate --policy nearest --set data.source=nowhere", "nowhere"),
        ("evaluate --policy nearest --out .", "not empty"),
        ("train --layer gnc", "did you mean 'gcn'"),
        ("reproduce odeyomy", "did you mean 'odeyomi'"),
    ],
)
def test_a_mistake_gets_one_line(command, line, cause):
    code, out, err = command(line)
    assert (code, out) == (1, "")
    assert cause in err.splitlines()[-1]
    assert "Traceback" not in err


def test_speed_reports_ratios_of_its_own_timings(command):
    rows = json.loads(command("speed training --seconds 0 --json")[1])
    assert [row["ratio"] for row in rows] == [
        pytest.approx(row["against_ms"] / row["ms"]) for row in rows
    ]
    assert rows[0]["group"] == "training"


@pytest.mark.parametrize("name", ["yang", "ablations"])
def test_a_quick_study_compares_its_first_policy_with_the_others(command, name):
    table = pd.DataFrame(json.loads(command(f"reproduce {name} --quick --json")[1]))
    measure, lead = ("accuracy", "gain") if name == "yang" else ("return", "lead")
    assert table[lead][1] == pytest.approx(table[measure][0] - table[measure][1])


def test_start_up_loads_nothing_heavy():
    heavy = {"torch", "stable_baselines3", "matplotlib", "pandas", "numba"}
    code = f"import sys, cflenv.experiments.cli; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
