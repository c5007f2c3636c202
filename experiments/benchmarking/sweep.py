"""Training over seeds and grids, as jobs."""

import inspect
import os
import re
import shutil
import warnings
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from cflenv.common.files import write_atomically
from cflenv.experiments.benchmarking.fingerprints import fingerprint
from cflenv.experiments.benchmarking.portable import Files, PortableScenario, UserFile
from cflenv.experiments.benchmarking.runner import FailedJobsWarning, Failure, Job, Report, Runner
from cflenv.experiments.benchmarking.saving import FAILURES_NAME, save_failures
from cflenv.experiments.benchmarking.variants import Grid, Variant, variants
from cflenv.experiments.common.output import claim, save_table, set_aside, taken
from cflenv.experiments.common.seeds import distinct_seeds
from cflenv.scenario import ScenarioLike

_TABLE_NAME = "sweep.csv"
_MARK = ".sweep"
_BEGUN, _FINISHED = ".begun", ".finished"


def sweep(
    scenario: ScenarioLike,
    out: str | os.PathLike[str],
    *,
    seeds: Iterable[int] = range(3),
    overrides: Mapping[str, Any] | None = None,
    grid: Grid | None = None,
    plugins: Sequence[str | os.PathLike[str]] = (),
    overwrite: bool = False,
    workers: int = 1,
    ray: str | None = None,
    report: Report | None = None,
    **training: Any,
) -> pd.DataFrame:
    """:func:`train` once per variant and seed, each into a folder of its own in ``out``.

    The same call again resumes. ``training`` goes to :func:`train`, and the other arguments are
    those of :func:`benchmark`.

    Returns:
        A row per run: its ``checkpoint``, and the end of its learning curve or else an ``error``.
    """
    from cflenv.experiments.training.ppo import train

    inspect.signature(train).bind(scenario, out, **training)
    runner, seeds, out = Runner(workers, ray), distinct_seeds(seeds), Path(out)
    files = [UserFile.load(path) for path in plugins]
    runs = {
        _folder_name(variant, seed): (variant, PortableScenario.of(variant.scenario, files), seed)
        for variant in variants(scenario, overrides, grid)
        for seed in seeds
    }
    with claim(out, reuse=overwrite or (out / _MARK).exists()):
        (out / _MARK).touch()
        jobs: dict[str, Job] = {}
        for name, (_, portable, seed) in runs.items():
            arguments, folder = training | {"seed": seed}, (out / name).resolve()
            _begin(
                folder,
                fingerprint(portable.fingerprint, dict(sorted(arguments.items()))),
                overwrite,
            )
            if _holds(folder / _FINISHED, fingerprint(_read(folder))):
                continue
            if ray is None:
                jobs[name] = partial(_train, portable, folder, arguments)
            else:
                jobs[name] = partial(_train_elsewhere, portable, _read(folder), arguments)
        failures = _complete(jobs, len(runs), out, runner, report)
        table = pd.DataFrame(
            {"variant": variant.name, **variant.values, "seed": seed, "checkpoint": str(out / name)}
            | ({"error": failures[name].reason} if name in failures else _last_row(out / name))
            for name, (variant, _, seed) in runs.items()
        )
        lineup = fingerprint(list(runs))
        if not (overwrite or _holds(out / _MARK, lineup)):
            set_aside(out, [_TABLE_NAME, FAILURES_NAME])
        write_atomically(out / _MARK, lineup.encode())
        save_table(table, out / _TABLE_NAME)
        tracebacks = [each.traceback for each in failures.values()]
        save_failures(pd.DataFrame({"run": list(failures), "traceback": tracebacks}), out)
    if failures:
        note = f"{len(failures)} of {len(runs)} runs failed"
        warnings.warn(note, FailedJobsWarning, stacklevel=2)
    return table


def _complete(
    jobs: dict[str, Job], num_runs: int, out: Path, runner: Runner, report: Report | None
) -> dict[str, Failure]:
    failures, num_finished = {}, num_runs - len(jobs)
    report = report or (lambda num_over, num_jobs: None)
    report(num_finished, num_runs)
    with closing(runner(jobs)) as running:
        for num_over, (name, outcome) in enumerate(running, num_finished + 1):
            if isinstance(outcome, Failure):
                failures[name] = outcome
            else:
                _write(outcome, out / name)
                # A run whose files are damaged later then counts as unfinished.
                write_atomically(out / name / _FINISHED, fingerprint(_read(out / name)).encode())
            report(num_over, num_runs)
    return failures


def _begin(folder: Path, recipe: str, overwrite: bool) -> None:
    """Trained weights are dear, so a run of another recipe is never replaced unasked."""
    mark = folder / _BEGUN
    if _read(folder) and not _holds(mark, recipe) and not overwrite:
        raise taken(f"{folder} holds a run with other settings, plugins or data")
    if overwrite and folder.exists():
        shutil.rmtree(folder)
    folder.mkdir(exist_ok=True)
    write_atomically(mark, recipe.encode())


def _holds(mark: Path, text: str) -> bool:
    return mark.exists() and mark.read_bytes() == text.encode()


def _train(scenario: PortableScenario, folder: Path, arguments: dict[str, Any]) -> Files:
    from cflenv.experiments.training.ppo import train

    train(scenario.open(), folder, **arguments)
    return {}


def _train_elsewhere(scenario: PortableScenario, begun: Files, arguments: dict[str, Any]) -> Files:
    """A cluster's nodes need not share a disk, so the run's files travel with the job."""
    with TemporaryDirectory() as name:
        _write(begun, Path(name))
        _train(scenario, Path(name), arguments)
        return _read(Path(name))


def _read(folder: Path) -> Files:
    found = sorted(file for file in folder.rglob("[!.]*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in found}


def _write(files: Files, folder: Path) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / name, content)


def _last_row(folder: Path) -> dict[Any, Any]:
    return pd.read_csv(folder / "learning_curve.csv").to_dict("records")[-1]


def _folder_name(variant: Variant, seed: int) -> str:
    """Such as ``attack.kind-alie_seed-0``. A digest makes up for any lost characters."""
    plain = "".join(f"{key}-{value}_" for key, value in variant.values.items())
    safe = re.sub(r"[^a-z0-9._-]+", "-", plain.lower())[:100]
    return f"{safe}{'' if safe == plain else fingerprint(plain)[:8] + '_'}seed-{seed}"
