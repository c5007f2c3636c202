"""Training over seeds and grids, as jobs."""

import inspect
import os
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
from cflenv.common.names import is_ours
from cflenv.experiments.benchmarking.fingerprints import file_stem, fingerprint
from cflenv.experiments.benchmarking.portable import (
    Files,
    PortablePolicy,
    PortableScenario,
    UserFile,
)
from cflenv.experiments.benchmarking.runner import FailedJobsWarning, Failure, Job, Report, Runner
from cflenv.experiments.benchmarking.runs import SWEEP_MARK, SWEEP_TABLE
from cflenv.experiments.benchmarking.saving import FAILURES_NAME, OVERWRITING, save_failures
from cflenv.experiments.benchmarking.variants import Grid, Variant, variants
from cflenv.experiments.common.output import claim, save_table, set_aside, taken
from cflenv.experiments.common.publishing import publishing
from cflenv.experiments.common.seeds import distinct_seeds
from cflenv.policies.baselines import Baseline
from cflenv.policies.players import PRETRAINED
from cflenv.scenario import ScenarioLike

_RECIPE, _FINISHED = ".recipe", ".finished"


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
    with claim(out, reuse=overwrite or (out / SWEEP_MARK).exists()):
        (out / SWEEP_MARK).touch()
        jobs: dict[str, Job] = {}
        is_repeat = (out / OVERWRITING).exists()
        for name, (_, portable, seed) in runs.items():
            arguments, folder = training | {"seed": seed}, (out / name).resolve()
            _begin(folder, _recipe(portable, arguments), overwrite, is_repeat)
            # Whether the files that users' code reads are still the same is for train to find.
            is_known = not (portable.has_users_code or _has_users_teacher(arguments))
            is_known &= (folder / _RECIPE).exists()
            if is_known and _holds(folder / _FINISHED, fingerprint(_read(folder))):
                continue
            if ray is None:
                jobs[name] = partial(_train, portable, folder, arguments, overwrite)
            else:
                jobs[name] = partial(
                    _train_elsewhere, portable, _read(folder), arguments, overwrite
                )
        if overwrite:
            (out / OVERWRITING).touch()
        failures = _complete(jobs, len(runs), out, runner, report)
        table = pd.DataFrame(
            {"variant": variant.name, **variant.values, "seed": seed, "checkpoint": str(out / name)}
            | ({"error": failures[name].reason} if name in failures else _last_row(out / name))
            for name, (variant, _, seed) in runs.items()
        )
        tracebacks = [each.traceback for each in failures.values()]
        with publishing(out, overwrite=overwrite, optional=[FAILURES_NAME]) as drafts:
            save_table(table, drafts / SWEEP_TABLE)
            save_failures(pd.DataFrame({"run": list(failures), "traceback": tracebacks}), drafts)
        if not failures:
            (out / OVERWRITING).unlink(missing_ok=True)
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


def _recipe(scenario: PortableScenario, arguments: dict[str, Any]) -> str:
    teacher = arguments.get("teacher")
    is_path = teacher and teacher not in (*Baseline.kinds, PRETRAINED) and os.path.exists(teacher)
    weights = PortablePolicy.of(teacher).checkpoint if is_path else None
    return fingerprint(scenario.fingerprint, dict(sorted(arguments.items())), weights)


def _has_users_teacher(arguments: dict[str, Any]) -> bool:
    kind = Baseline.kinds.get(arguments.get("teacher", ""))
    return kind is not None and not is_ours(kind)


def _begin(folder: Path, recipe: str, overwrite: bool, is_repeat: bool) -> None:
    """Trained weights are dear, so a run of another recipe is never replaced unasked.

    A finished run whose files have changed is copied first, since training writes them again.
    """
    mark = folder / _RECIPE
    is_same = _holds(mark, recipe)
    if _read(folder) and mark.exists() and not is_same and not overwrite:
        raise taken(f"{folder} holds a run with other settings, plugins or data")
    finished = folder / _FINISHED
    if mark.exists() and finished.exists() and not _holds(finished, fingerprint(_read(folder))):
        copy = shutil.copytree(
            folder, folder.with_name(f"{folder.name}-edited"), dirs_exist_ok=True
        )
        set_aside(folder.parent, [copy.name])
        finished.unlink()
    if overwrite and folder.exists() and not (is_repeat and is_same):
        set_aside(folder.parent, [folder.name])
    folder.mkdir(exist_ok=True)
    # A run that bears no recipe, as older ones do not, is left for train to accept or refuse.
    if not _read(folder):
        write_atomically(mark, recipe.encode())


def _holds(mark: Path, text: str) -> bool:
    return mark.exists() and mark.read_bytes() == text.encode()


def _train(
    scenario: PortableScenario, folder: Path, arguments: dict[str, Any], overwrite: bool
) -> Files:
    from cflenv.experiments.training.ppo import train

    try:
        train(scenario.open(), folder, **arguments)
    except FileExistsError:
        if not overwrite:
            raise
        train(scenario.open(), folder, **arguments, overwrite=True)
    return {}


def _train_elsewhere(
    scenario: PortableScenario, begun: Files, arguments: dict[str, Any], overwrite: bool
) -> Files:
    """A cluster's nodes need not share a disk, so the run's files travel with the job."""
    with TemporaryDirectory() as name:
        _write(begun, Path(name))
        _train(scenario, Path(name), arguments, overwrite)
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
    """Such as ``attack.kind-alie_seed-0``."""
    plain = "".join(f"{key}-{value}_" for key, value in variant.values.items())
    stem = file_stem(plain)
    return f"{stem}{'' if stem == plain else '_'}seed-{seed}"
