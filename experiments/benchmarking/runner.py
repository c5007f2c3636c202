"""Running jobs in this process, in local workers or on Ray, to the same results."""

import os
import re
import socket
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, wait
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any

import cloudpickle

from cflenv.common.torch_settings import threads
from cflenv.experiments.benchmarking.fingerprints import code_fingerprint
from cflenv.experiments.common.generators import seeded_generators
from cflenv.experiments.common.labels import printable
from cflenv.experiments.common.output import versions

Job = Callable[[], Any]
Report = Callable[[int, int], None]
"""Called with the numbers of jobs that are over, and of all jobs."""

# A worker can be killed for no fault of its job's.
_NUM_RETRIES = 2
_ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


@dataclass(frozen=True)
class Failure:
    reason: str  # one line
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        reason = printable(" ".join(f"{type(error).__name__}: {error}".split()))
        return cls(reason, "".join(traceback.format_exception(error)))


class FailedJobsWarning(UserWarning):
    """Some jobs failed, and the results are those of the others."""


Outcomes = Generator[tuple[str, Any]]
"""Each job's key with its result or a :class:`Failure`, as they finish. Close it to stop them."""


@dataclass(frozen=True)
class Runner:
    """Where jobs run: in this process, in several ``workers``, or on the Ray cluster at ``ray``."""

    workers: int = 1
    ray: str | None = None

    def __post_init__(self) -> None:
        if self.workers < 1:
            raise ValueError(f"workers must be at least 1, got {self.workers}")
        if self.ray is not None and self.workers > 1:
            raise ValueError("choose workers or ray, not both: Ray runs a job on each of its CPUs")
        if self.ray is not None and find_spec("ray") is None:
            raise ModuleNotFoundError(
                "Ray is not installed: pip install ray, or pip install '.[ray]' in cflenv's clone"
            )

    def __call__(self, jobs: Mapping[str, Job]) -> Outcomes:
        if self.ray is None and self.workers == 1:
            yield from ((key, _attempt(job)) for key, job in jobs.items())
        elif jobs:
            software = _software()
            packed = {
                key: partial(_unpack, cloudpickle.dumps(job), software) for key, job in jobs.items()
            }
            yield from (
                _in_workers(packed, self.workers) if self.ray is None else _on_ray(packed, self.ray)
            )


def _attempt(job: Job) -> Any:
    try:
        # The order of torch's sums, and so their last bits, depend on the number of threads.
        # Standard output is kept for the result.
        with threads(1), seeded_generators(0), redirect_stdout(sys.stderr):
            return job()
    except (Exception, SystemExit) as error:
        return Failure.of(error)


def _software() -> dict[str, str]:
    return {**versions(), "cflenv's code": code_fingerprint()}


def _unpack(job: bytes, expected: dict[str, str]) -> Any:
    for name, found in _software().items():
        if found != expected[name]:
            raise RuntimeError(f"{name} is {found} in this worker, but {expected[name]} in the run")
    return cloudpickle.loads(job)()


def _in_workers(jobs: Mapping[str, Job], num_workers: int) -> Outcomes:
    """Each worker is a pool of its own, since a crash takes a whole pool's jobs with it."""
    from joblib.externals.loky import ProcessPoolExecutor

    new_worker = partial(
        ProcessPoolExecutor, 1, initializer=_end_with, initargs=(os.getpid(),), env=_ONE_THREAD
    )
    waiting = deque((key, 0) for key in jobs)
    idle = [new_worker() for _ in range(min(num_workers, len(jobs)))]
    busy: dict[Any, tuple[Any, str, int]] = {}
    try:
        while waiting or busy:
            while waiting and idle:
                worker, (key, num_crashes) = idle.pop(), waiting.popleft()
                try:
                    busy[worker.submit(_attempt, jobs[key])] = worker, key, num_crashes
                except BrokenExecutor:
                    idle.append(new_worker())
                    waiting.appendleft((key, num_crashes))
            for future in wait(busy, return_when=FIRST_COMPLETED).done:
                worker, key, num_crashes = busy.pop(future)
                crash = future.exception()
                idle.append(new_worker() if crash else worker)
                if crash and num_crashes < _NUM_RETRIES:
                    waiting.append((key, num_crashes + 1))
                else:
                    yield key, Failure.of(crash) if crash else future.result()
    finally:
        for worker in [*idle, *(worker for worker, *_ in busy.values())]:
            worker.shutdown(kill_workers=True)


def _end_with(parent: int) -> None:
    """A worker that outlived a killed run would hold its folder against the resumed one."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _on_ray(jobs: Mapping[str, Job], address: str) -> Outcomes:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    import ray

    # A caller who has connected already, say with a runtime_env, keeps that connection.
    ours = not ray.is_initialized()
    if ours:
        _check_reachable(address)
        ray.init(address, include_dashboard=False, log_to_driver=False, logging_level="error")
    attempt = ray.remote(num_cpus=1, max_retries=_NUM_RETRIES)(_attempt)
    running = {attempt.remote(job): key for key, job in jobs.items()}
    try:
        while running:
            (finished,), _ = ray.wait(list(running))
            try:
                outcome = ray.get(finished)
            except ray.exceptions.RayError as error:
                outcome = Failure.of(error)
            yield running.pop(finished), outcome
    finally:
        for unfinished in running:
            ray.cancel(unfinished, force=True)
        if ours:
            ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying in silence for many minutes."""
    if found := re.fullmatch(r"(?:ray://)?\[?(.+?)\]?:(\d+)", address):
        try:
            socket.create_connection((found[1], int(found[2])), timeout=10).close()
        except (OSError, OverflowError) as error:
            raise ConnectionError(f"no Ray cluster answers at {address}: {error}") from None
