"""Run by test_benchmark_processes.py, in namespaces of its own and beside ``tiny.toml``."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import psutil

from cflenv.experiments import benchmark, sweep

POLICY = """
import os, pathlib, time
def act(seen):
    here = pathlib.Path(__file__).parent
    if (here / "stall").exists():
        (here / f"stalled-{os.environ['NODE']}-{os.getpid()}").touch()
        while (here / "stall").exists(): time.sleep(0.05)
    return seen["gain"]
"""
TRAINING = {"steps": 1, "num_networks": 1, "ppo_settings": {"n_steps": 4, "batch_size": 32}}


def start_node(cluster, name, **options):
    """In a folder of its own, where no relative path of the run's leads anywhere."""
    os.mkdir(name)
    os.environ["NODE"] = name
    with chdir(name):
        return cluster.add_node(node_ip_address="127.0.0.1", **options)


def stalled_workers(node, count):
    deadline = time.monotonic() + 300
    while len(found := list(Path().glob(f"stalled-{node}-*"))) < count:
        assert time.monotonic() < deadline, f"no job began on the node {node}"
        time.sleep(0.05)
    return [int(file.name.rpartition("-")[2]) for file in found]


def kill_a_worker_then_a_node(node):
    try:
        (worker,), _ = stalled_workers("head", 1), stalled_workers("second", 1)
        listening = {each.laddr.ip for each in psutil.net_connections() if each.status == "LISTEN"}
        os.kill(worker, signal.SIGKILL)
        stalled_workers("head", 2)
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for process in [raylet, *raylet.children(recursive=True)]:
            process.kill()
        return listening
    finally:
        Path("stall").unlink()


def main(ray_folder):
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ["RAY_TMPDIR"] = ray_folder
    from ray.cluster_utils import Cluster

    cluster = Cluster(shutdown_at_exit=False)
    start_node(cluster, "head", include_dashboard=False)
    node = start_node(cluster, "second")

    Path("mine.py").write_text(POLICY)
    runs = sweep("tiny.toml", "trained-here", seeds=[0], **TRAINING)
    policies = {"mine": "mine.py:act", "trained": runs["checkpoint"][0], "random": "random"}
    options = {"seeds": range(21), "num_tests": 2, "tune": False}
    expected = benchmark(policies, "tiny.toml", **options)

    Path("stall").touch()
    with ThreadPoolExecutor() as threads:
        killer = threads.submit(kill_a_worker_then_a_node, node)
        # Once the run has begun, the nodes can have the policy's file from the run alone.
        results = benchmark(
            policies,
            "tiny.toml",
            ray=cluster.address,
            report=lambda *_: Path("mine.py").unlink(missing_ok=True),
            **options,
        )
    assert results.failures.empty, results.failures["traceback"][0]
    assert results.rounds.equals(expected.rounds)
    assert {address.removeprefix("::ffff:") for address in killer.result()} == {"127.0.0.1"}

    sweep("tiny.toml", "trained-there", seeds=[0], ray=cluster.address, **TRAINING)
    here, there = (Path(f"trained-{each}/seed-0/policy.safetensors") for each in ("here", "there"))
    assert here.read_bytes() == there.read_bytes()


if __name__ == "__main__":
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        main(folder)
