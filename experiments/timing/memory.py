"""How much memory a run takes, each measured in a process of its own."""

from collections.abc import Iterator

import psutil

from cflenv.experiments.timing.steppers import crowd, stepper
from cflenv.experiments.timing.stopwatch import Row, Side, Stopwatch, python

_EPISODES_PER_SECOND = 50


def memory(watch: Stopwatch) -> Iterator[Row]:
    (base, many), (other_base, fewer) = (_measured(f"print_crowds({n})") for n in (1000, 100))
    added, fewer_added = many - base, fewer - other_base
    note = f"{added:.0f} MB against {fewer_added:.0f} MB; {many:.0f} MB in all"
    work = "what 1,000 devices add"
    yield Row("memory", work, None, "100 devices", None, added / fewer_added, "≤ 12", note)

    num_episodes = max(round(_EPISODES_PER_SECOND * watch.seconds), 1)
    early, late = _measured(f"print_long_run({num_episodes})")
    work, note = f"after {num_episodes} more episodes", f"{late:.1f} MB against {early:.1f} MB"
    yield Row("memory", work, None, "the first three", None, late / early, "1", note)


def print_crowds(num_devices: int) -> None:
    print(*(_peak_mb(stepper(crowd(size), 1), 30) for size in (12, num_devices)))


def print_long_run(num_episodes: int) -> None:
    step = stepper("small", 2, "sb3")
    print(_peak_mb(step, 300), _peak_mb(step, 100 * num_episodes))


def _peak_mb(step: Side, num_steps: int) -> float:
    process, peak = psutil.Process(), 0
    for _ in range(num_steps):
        step(0)
        peak = max(peak, process.memory_info().rss)
    return peak / 1e6


def _measured(call: str) -> list[float]:
    code = f"import torch, {__name__} as memory; torch.set_num_threads(1); memory.{call}"
    return [float(number) for number in python("-c", code).split()]
