"""What ``cflenv speed`` times, group by group."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from cflenv.common.names import unknown
from cflenv.common.torch_settings import threads
from cflenv.envs.batched import BatchedEnv
from cflenv.experiments.timing.kernels import kernels
from cflenv.experiments.timing.limits import Machine
from cflenv.experiments.timing.memory import memory
from cflenv.experiments.timing.peers import against_peers, peer_process
from cflenv.experiments.timing.steppers import ADAPTERS, crowd, stepper
from cflenv.experiments.timing.stopwatch import Row, Stopwatch, python, side
from cflenv.scenario import Scenario, load_scenario

_FAMILIES = ("learner", "aggregation", "attack", "privacy", "clock")


def parts(watch: Stopwatch) -> Iterator[Row]:
    """Every kind of the parts that cost time, against the default step."""
    for num_networks in (1, 32):
        default = stepper("small", num_networks)
        for family in _FAMILIES:
            for kind, part in sorted(getattr(Scenario(), family).kinds.items()):
                work = f"{family}.kind = {kind}, {num_networks} networks"
                # A real attack takes seconds a link, however the links are batched.
                if kind == "dlg" and num_networks > 1:
                    continue
                # A rule that falls back would have no work to do.
                eager = {"too_few": "lower_b"} if "too_few" in part.model_fields else {}
                try:
                    scenario = load_scenario("small", {family: {"kind": kind, **eager}})
                    changed = stepper(scenario, num_networks)
                except ValueError:
                    continue  # It does not apply to `small`, or needs settings.
                ms, default_ms = watch.race(changed, default)
                yield Row("parts", work, ms, "default step", default_ms, ms / default_ms)


def adapters(watch: Stopwatch) -> Iterator[Row]:
    for adapter, sizes in ADAPTERS.items():
        for size in sizes:
            ms, bare_ms = watch.race(stepper("small", size, adapter), stepper("small", size))
            yield Row(
                "adapters", f"{adapter}, {size} networks", ms, "batched", bare_ms, ms / bare_ms
            )
    for size in (1, 32):
        ms, step_ms = watch.race(side(BatchedEnv("small", size).reset), stepper("small", size))
        yield Row("adapters", f"reset, {size} networks", ms, "a step", step_ms, ms / step_ms)


def limit(watch: Stopwatch) -> Iterator[Row]:
    machine = Machine.measure(watch)
    note = f"{machine.flops / 1e9:.0f} GFLOP/s, {machine.bytes_per_s / 1e9:.0f} GB/s"
    for name, size, target in [
        ("small", 1, ""),
        ("small", 32, ""),
        ("paper", 1, ""),
        ("paper", 4, "≥ 0.4"),
        ("paper", 32, ""),
    ]:
        (ms,) = watch.race(stepper(name, size))
        least_ms = machine.least_ms(load_scenario(name), size)
        yield Row(
            "limit",
            f"{name}, {size} networks",
            ms,
            "the machine's limit",
            least_ms,
            least_ms / ms,
            target,
            note,
        )


def scale(watch: Stopwatch) -> Iterator[Row]:
    sizes = (12, 100, 1000)
    times = dict(zip(sizes, watch.race(*(stepper(crowd(size), 1) for size in sizes)), strict=True))
    yield Row("scale", "100 devices", times[100], "12 devices", times[12], times[100] / times[12])
    yield Row(
        "scale",
        "1,000 devices",
        times[1000],
        "100 devices",
        times[100],
        times[1000] / times[100],
        "≤ 12",
    )

    if torch.cuda.is_available():
        step = stepper("small", 32)
        gpu_ms, cpu_ms = watch.race(stepper("small", 4096, torch_device="cuda"), step)
        note = f"{4096_000 / gpu_ms:,.0f} network-rounds/s on {torch.cuda.get_device_name()}"
        yield Row(
            "scale",
            "GPU, 4,096 networks",
            gpu_ms,
            "CPU, 32 networks",
            cpu_ms,
            128 * cpu_ms / gpu_ms,
            "",
            note,
        )


def training(watch: Stopwatch) -> Iterator[Row]:
    from stable_baselines3 import PPO

    from cflenv.envs.sb3 import CFLVecEnv
    from cflenv.policies import PPO_SETTINGS, GNNPolicy

    model = PPO(GNNPolicy, CFLVecEnv("small", 16), seed=0, device="cpu", **PPO_SETTINGS)
    rollout = side(partial(model.learn, model.n_steps * model.n_envs, reset_num_timesteps=False))
    rollout_ms, env_ms = watch.race(rollout, stepper("small", 16, "sb3"))
    ms = rollout_ms / model.n_steps
    yield Row(
        "training",
        "PPO with GNNPolicy, per step of 16 networks",
        ms,
        "sb3_env alone",
        env_ms,
        env_ms / ms,
        "≥ 0.33",
    )


def start_up(watch: Stopwatch) -> Iterator[Row]:
    commands = {
        "import torch": ["-c", "import torch"],
        "import cflenv": ["-c", "import cflenv"],
        "cflenv --help": ["-m", "cflenv.experiments", "--help"],
        "first step": [
            "-c",
            "import cflenv; e = cflenv.batched_env(); e.reset(); e.step([[[1] * 6] * 8])",
        ],
    }
    torch_ms, *times = watch.race(*(side(partial(python, *each)) for each in commands.values()))
    for work, ms in zip(list(commands)[1:], times, strict=True):
        yield Row(
            "start_up",
            work,
            ms,
            "import torch",
            torch_ms,
            ms / torch_ms,
            "" if work == "first step" else "< 1",
        )


GROUPS: dict[str, Callable[[Stopwatch], Iterator[Row]]] = {
    each.__name__: each
    for each in (limit, scale, memory, training, adapters, start_up, parts, kernels)
}


def speed(
    groups: Sequence[str] = (),
    peers: Path | None = None,
    seconds: float = 0.6,
    report: Callable[[Row], Any] = lambda row: None,
) -> pd.DataFrame:
    """Time the groups, by default all, on one thread.

    Args:
        groups: ``"peers"``, or keys of :data:`GROUPS`.
        peers: The environment that ``make peers`` made. Without it that group is left out.
        seconds: How long each side of each row runs.
        report: Called with each row as it is done.
    """
    for group in set(groups) - {"peers", *GROUPS}:
        raise ValueError(unknown("group", group, ["peers", *GROUPS]))
    if peers is None and "peers" in groups:
        raise ValueError("the peers are not installed; run `make peers`, or give --peers")
    watch, rows = Stopwatch(seconds), []

    def all_rows() -> Iterator[Row]:
        if peers and (not groups or "peers" in groups):
            with peer_process(peers / ("Scripts" if os.name == "nt" else "bin") / "python") as peer:
                yield from against_peers(watch, peer)
        for name, group in GROUPS.items():
            if not groups or name in groups:
                yield from group(watch)

    with threads(1):
        for row in all_rows():
            report(row)
            rows.append(asdict(row))
    return pd.DataFrame(rows)
