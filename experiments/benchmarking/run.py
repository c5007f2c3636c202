"""The benchmark: run the jobs that have no saved result, and gather all of them."""

import json
import os
import shutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from cflenv.common.files import write_atomically
from cflenv.experiments.benchmarking.fingerprints import fingerprint
from cflenv.experiments.benchmarking.plan import SUITE, Cell, Policies, Scenarios, plan
from cflenv.experiments.benchmarking.results import Results, gather
from cflenv.experiments.benchmarking.runner import FailedJobsWarning, Failure, Job, Report, Runner
from cflenv.experiments.benchmarking.saving import OVERWRITING, describe, save_results
from cflenv.experiments.benchmarking.variants import Grid
from cflenv.experiments.common.output import claim
from cflenv.experiments.common.seeds import distinct_seeds
from cflenv.experiments.evaluation.metrics import checked_metrics

_JOBS = ".jobs"


def benchmark(
    policies: Policies = (),
    scenarios: Scenarios = SUITE,
    *,
    seeds: Iterable[int] = range(50),
    overrides: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    plugins: Sequence[str | os.PathLike[str]] = (),
    baselines: bool = True,
    tune: bool = True,
    num_tests: int = 10,
    metrics: str | Iterable[str] = (),
    figures: bool = True,
    curves: bool = False,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    workers: int = 1,
    ray: str | None = None,
    torch_device: str = "cpu",
    report: Report | None = None,
) -> Results:
    """Play every policy on the same unseen episodes of every scenario; see docs/benchmarking.md.

    A policy that raises fails only its own cells, with a warning and an entry in ``failures``.

    Args:
        policies: One, a list, or a dict by name. Each is what :func:`evaluate` takes, or
            ``"file.py:name"``, ``"module:name"`` or ``"baselines"``. Gaps are to the first.
            A name may stand for several training runs: a list, a sweep's folder, or a dict of
            those by scenario.
        scenarios: One, a list, or a dict by name, of scenarios, presets' names or paths.
        seeds: Of the episodes, which training never plays.
        overrides: Settings to change in every scenario.
        grid: Values per setting. Each scenario is run under every combination.
        plugins: Python files that define kinds.
        baselines: Add all baselines, if ``policies`` has none.
        tune: Tune the baselines that are given by name, on scenarios that no settings ship for.
        num_tests: Points on each learning curve.
        metrics: What figures and pivots show. By default the return, and accuracy or else loss.
        figures: Draw them into ``out``.
        curves: Also draw each policy over the rounds, which takes longer.
        out: A folder for the files. The same folder again computes what is new or changed, and
            all that involves users' code.
        overwrite: Compute everything anew, even if ``out`` holds other results. If such a run was
            left unfinished, it goes on instead.
        workers: Local processes; 1 runs the jobs in this one.
        ray: The address of a Ray cluster, or ``"auto"``.
        torch_device: Where the simulation runs, such as ``"cuda"``.
        report: Called with the numbers of finished and of all jobs, first with what was saved.
    """
    runner, seeds = Runner(workers, ray), distinct_seeds(seeds)
    metrics = checked_metrics(metrics)
    cells = plan(
        policies,
        scenarios,
        seeds=seeds,
        overrides=overrides,
        grid=grid,
        plugins=plugins,
        baselines=baselines,
        tune=tune,
        num_tests=num_tests,
        torch_device=torch_device,
    )
    store = None if out is None else Path(out, _JOBS)
    with claim(store.parent, reuse=overwrite or store.exists()) if store else nullcontext():
        if store:
            if overwrite and store.exists() and not (store / OVERWRITING).exists():
                shutil.rmtree(store)
            store.mkdir(exist_ok=True)
            if overwrite:
                (store / OVERWRITING).touch()
        results = gather(cells, _complete(cells, store, runner, report), metrics)
        if store:
            about = describe(cells, results, seeds, num_tests)
            save_results(
                results, about, store.parent, overwrite=overwrite, figures=figures, curves=curves
            )
            if results.failures.empty:
                (store / OVERWRITING).unlink(missing_ok=True)
    if not results.failures.empty:
        warnings.warn(results.failure_note(), FailedJobsWarning, stacklevel=2)
    return results


def _complete(
    cells: Sequence[Cell], store: Path | None, runner: Runner, report: Report | None
) -> dict[str, Any]:
    """Every job's result or failure. All tuning comes first."""
    paths: dict[str, Path] = {}
    outcomes: dict[str, Any] = {}
    for cell in cells:
        if store and cell.is_reusable:
            paths |= {key: store / f"{key}.json" for key in cell.tuning | cell.jobs}
            saved = {key: _read(paths[key]) for key in cell.tuning | cell.jobs}
            if all(saved[key] for key in cell.tuning):
                outcomes |= {key: result for key, result in saved.items() if result}
    num_jobs = len({key for cell in cells for key in cell.tuning | cell.jobs})
    report = report or (lambda num_over, num_jobs: None)
    report(len(outcomes), num_jobs)

    def run(jobs: dict[str, Job]) -> None:
        with closing(runner({key: jobs[key] for key in jobs if key not in outcomes})) as running:
            for key, outcome in running:
                if key in paths and not isinstance(outcome, Failure):
                    _write(outcome, paths[key])
                outcomes[key] = outcome
                report(len(outcomes), num_jobs)

    run({key: job for cell in cells for key, job in cell.tuning.items()})
    playing: dict[str, Job] = {}
    for cell in cells:
        tuned = [outcomes[key] for key in cell.tuning]
        if tuned and isinstance(tuned[0], Failure):
            outcomes |= dict.fromkeys(cell.jobs, tuned[0])
        playing |= {key: partial(job, *tuned) for key, job in cell.jobs.items()}
    run(playing)
    return outcomes


def _write(result: Any, path: Path) -> None:
    write_atomically(path, json.dumps({"checksum": _checksum(result), "result": result}).encode())


def _read(path: Path) -> Any:
    """A damaged or edited result is computed again, like a missing one."""
    try:
        saved = json.loads(path.read_bytes())
        return saved["result"] if saved["checksum"] == _checksum(saved["result"]) else None
    except FileNotFoundError, ValueError, KeyError, TypeError:
        return None


def _checksum(result: Any) -> str:
    return fingerprint(json.dumps(result))
