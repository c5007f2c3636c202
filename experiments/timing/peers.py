"""The same work here and in ByzFL, ByzPy and mobile-env."""

import os
import pickle
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.aggregation import aggregate
from cflenv.common.primitives import is_bounded
from cflenv.common.randomness import Random
from cflenv.common.types import Inbox
from cflenv.experiments.timing.steppers import stepper
from cflenv.experiments.timing.stopwatch import Row, Side, Stopwatch, side
from cflenv.learning.models import Dense
from cflenv.scenario import load_scenario
from cflenv.simulation.devices import Devices
from cflenv.simulation.receivers import Receivers

ROBUST_RULES = ("trimmed_mean", "median", "krum", "geometric_median")
_SETTINGS: dict[str, dict[str, Any]] = {"geometric_median": {"num_steps": 3}}


class Peer:
    """A process that runs ``peer_script.py``."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def start(self, job: str, *arguments: Any) -> tuple[Side, Any]:
        """The job as a side to time, and the result of its first call."""
        number, result = self._ask((job, *arguments))
        return lambda seconds: self._ask((number, seconds)), result

    def _ask(self, request: Any) -> Any:
        assert self._process.stdin
        assert self._process.stdout
        pickle.dump(request, self._process.stdin)
        self._process.stdin.flush()
        if not self._process.stdout.peek(1):  # type: ignore[attr-defined]
            raise OSError("the peers' process failed; `make peers` installs what it needs")
        return pickle.load(self._process.stdout)


@contextmanager
def peer_process(python: Path) -> Iterator[Peer]:
    # -P keeps this folder's modules from shadowing the peers' imports.
    command = [str(python), "-P", str(Path(__file__).with_name("peer_script.py"))]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment
    ) as process:
        try:
            yield Peer(process)
        finally:
            process.kill()


def against_peers(watch: Stopwatch, peer: Peer) -> Iterator[Row]:
    rounds = [
        _round(watch, peer, kind, {"hidden": [100]}, 1, "≥ 4") for kind in ("mean", *ROBUST_RULES)
    ]
    yield from _with_geometric_mean(rounds, "≥ 10")
    for kind in ("mean", "trimmed_mean"):
        yield _round(watch, peer, kind, {"kind": "linear"}, 32, "≥ 20")
    calls = [_aggregate(watch, peer, kind, count) for kind in ROBUST_RULES for count in (5, 12, 50)]
    yield from _with_geometric_mean(calls, "≥ 4")

    theirs, _ = peer.start("mobile_env")
    for adapter, num_networks, target in [("sb3", 16, "≥ 40"), ("parallel", 1, "≥ 10")]:
        ms, their_ms = watch.race(stepper("small", num_networks, adapter), theirs)
        work = f"small, {adapter}, {num_networks} networks"
        yield Row("step", work, ms, "mobile-env", their_ms, their_ms * num_networks / ms, target)


def _round(
    watch: Stopwatch, peer: Peer, kind: str, model: dict[str, Any], num_networks: int, target: str
) -> Row:
    """A step of SGD on each of 12 devices, each of which then aggregates four neighbors."""
    overrides = {
        "network": {"num_honest": 12, "num_byzantine": 0},
        "data.downsample": 1,
        "model": model,
        "learner": {"kind": "sgd", "batch_size": 32},
        "aggregation": {"kind": kind, **_SETTINGS.get(kind, {})},
    }
    scenario = load_scenario("small", overrides)
    devices = Devices(scenario, torch.device("cpu"))
    random = Random(torch.arange(num_networks), torch.zeros(num_networks, dtype=torch.long))
    device_data = devices.task.deal(scenario.partition, 12, random)
    batch, initial = devices.draw(device_data, random), devices.initial_message(random)
    senders = ((torch.arange(12)[:, None] + torch.tensor([-2, -1, 1, 2])) % 12).repeat(
        num_networks, 1, 1
    )
    models, receivers = initial[:, None].repeat(1, 12, 1), Receivers(devices, 4)

    def play() -> Tensor:
        nonlocal models
        update = devices.train(models, batch, random)
        inbox = Inbox(update.message, senders, senders, senders * 0, senders >= 0)
        context = receivers.context(update, device_data, random)
        models = scenario.aggregation.run(update.message, inbox, context, {}, is_bounded).model
        return models

    dense = devices.objective.architecture
    assert isinstance(dense, Dense)
    layers = [layer.numpy() for layer in dense.layers(initial[0])]
    samples = batch.inputs[0].numpy(), batch.targets[0].argmax(-1).numpy()
    rate = scenario.learner.table()["learning_rate"]
    theirs, their_layer = peer.start(
        "training_round", kind, layers, *samples, senders[0].tolist(), rate
    )
    our_layer = dense.layers(play()[0, 0])[0].numpy()
    note = _agreement(our_layer[:-1] - layers[0][:-1], their_layer - layers[0][:-1], kind)
    ms, their_ms = watch.race(side(play), theirs)
    widths = "-".join(str(width) for width in [784, *(fan_out for _, fan_out in dense.shapes)])
    work = f"{kind}, {widths}, {num_networks} networks"
    return Row("round", work, ms, "ByzFL", their_ms, their_ms * num_networks / ms, target, note)


def _aggregate(watch: Stopwatch, peer: Peer, kind: str, count: int) -> Row:
    generator = np.random.default_rng(0)
    spread = generator.uniform(0.5, 1.5, (count, 1))
    vectors = (1 + spread * generator.normal(size=(count, 79_510))).astype(np.float32)
    stack = torch.from_numpy(vectors)

    def ours() -> Tensor:
        return aggregate(kind, stack[0], stack[1:], **_SETTINGS.get(kind, {}))

    jobs = {
        library: peer.start("aggregate", library, kind, vectors) for library in ("ByzFL", "ByzPy")
    }
    ms, *their_times = watch.race(side(ours), *(theirs for theirs, _ in jobs.values()))
    their_ms, library = min(zip(their_times, jobs, strict=True))
    note = _agreement(ours().numpy(), jobs["ByzFL"][1], kind)
    return Row(
        "aggregate", f"{kind}, {count} vectors", ms, library, their_ms, their_ms / ms, "≥ 1", note
    )


def _agreement(ours: np.ndarray, theirs: np.ndarray, kind: str) -> str:
    """Weiszfeld's first three steps depend on where it starts, which differs between libraries."""
    gap = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    agrees = gap < (0.2 if kind == "geometric_median" else 1e-3)
    return f"{'same result' if agrees else 'DIFFERENT RESULT'} to {gap:.0e}"


def _with_geometric_mean(rows: list[Row], target: str) -> list[Row]:
    def mean(name: str) -> float:
        return statistics.geometric_mean(getattr(row, name) for row in rows)

    summary = Row(
        rows[0].group, "geometric mean", mean("ms"), "", mean("against_ms"), mean("ratio"), target
    )
    return [*rows, summary]
