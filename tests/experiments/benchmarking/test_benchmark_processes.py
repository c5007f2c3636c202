"""Real kills and a real cluster. They take minutes: ``pytest -m processes``."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

import cflenv
from cflenv.experiments import benchmark
from cflenv.experiments.benchmarking.runner import FailedJobsWarning

pytestmark = [pytest.mark.processes, pytest.mark.usefixtures("here", "no_report")]

TESTS = Path(__file__).parent
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(cflenv.__file__).parents[1])}


def test_a_killed_command_leaves_no_worker_and_resumes(here):
    (here / "mine.py").write_text(
        "import os, time\n"
        "def act(seen):\n"
        "    if os.path.exists('stall'): open('stalled', 'w'), time.sleep(600)\n"
        "    return seen['gain']\n"
    )
    (here / "stall").touch()
    options = (
        "--scenario tiny.toml --policy mine.py:act --policy baselines --seeds 2 --no-tune --out a"
    )
    line = [sys.executable, "-m", "cflenv.experiments", "benchmark", *options.split()]
    run = psutil.Popen([*line, "--workers", "2"], env=ENVIRONMENT)
    while not (here / "stalled").exists() or len(list(here.glob("a/.jobs/*.json"))) < 3:
        assert run.poll() is None
        time.sleep(0.02)
    workers = run.children()
    run.kill(), run.wait()
    alive = psutil.wait_procs(workers, 30)[1]
    assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)

    saved = {file: file.stat().st_mtime_ns for file in here.glob("a/.jobs/*.json")}
    (here / "stall").unlink()
    subprocess.run([*line, "--workers", "1"], env=ENVIRONMENT, check=True)
    assert saved == {file: file.stat().st_mtime_ns for file in saved}
    benchmark("mine.py:act", "tiny.toml", seeds=range(2), tune=False, out="b")
    assert (here / "a/rounds.csv").read_bytes() == (here / "b/rounds.csv").read_bytes()


def test_a_policy_that_always_crashes_its_worker_fails_alone():
    with pytest.warns(FailedJobsWarning, match="TerminatedWorkerError"):
        results = benchmark(
            [lambda seen: os._exit(3), "random"], "tiny.toml", seeds=[0], tune=False, workers=2
        )
    assert results.summary["num_seeds"].tolist() == [0, 1]


def test_a_scripts_own_classes_reach_workers(here):
    (here / "script.py").write_text(
        """
import sys, torch, cflenv
from cflenv.experiments import benchmark
from cflenv.policies.baselines.simple import Ranking

class Halfway(cflenv.Reward):
    fee: float = 0.5
    def __call__(self, costs): return {"fee": -self.fee * costs.loss}

class Farthest(Ranking):
    def merit(self, observations, env): return -observations["gain"]

class Linear(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(6, 6)
    def forward(self, seen): return self.layer(torch.tensor(seen["gain"]))

torch.manual_seed(0)
benchmark(
    [Linear(), "farthest"], cflenv.load_scenario("tiny.toml", {"reward": Halfway()}), seeds=[0],
    out=sys.argv[1], tune=False, workers=int(sys.argv[2]), report=print,
).failures.empty or sys.exit(1)
"""
    )

    def run(*arguments):
        line = [sys.executable, "script.py", *arguments]
        return subprocess.check_output(line, env=ENVIRONMENT, text=True).splitlines()

    assert run("a", "2") == ["0 2", "1 2", "2 2"]
    run("b", "1")
    assert pd.read_csv("a/rounds.csv").equals(pd.read_csv("b/rounds.csv"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's namespaces")
def test_two_ray_nodes_give_the_same_results_though_a_worker_and_a_node_die(here):
    """The cluster has a network of its own with loopback alone, and its processes end with it."""
    pytest.importorskip("ray")
    # Without this file, Ray's head asks cloud metadata services where it runs, statistics or not.
    (here / "ray_bootstrap_config.yaml").write_text("{}")
    quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    isolated = "unshare --map-root-user --net --pid --fork --kill-child --mount-proc"
    subprocess.run(
        [*isolated.split(), sys.executable, TESTS / "ray_drill.py"],
        env=ENVIRONMENT | quiet | {"HOME": str(here)},
        check=True,
        timeout=900,
    )


def test_an_address_without_a_cluster_gets_one_line(command):
    pytest.importorskip("ray")
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{not_listening.getsockname()[1]}"
        code, _, err = command(f"benchmark --scenario tiny.toml --ray {address}")
    assert code == 1
    assert f"no Ray cluster answers at {address}" in err.splitlines()[-1]
