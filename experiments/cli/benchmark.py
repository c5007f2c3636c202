"""``cflenv benchmark`` and ``cflenv sweep``."""

import sys
import tomllib
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from cflenv.experiments.cli import options, terminal
from cflenv.experiments.cli.options import (
    Json,
    Layer,
    Networks,
    NumSeeds,
    Out,
    Overwrite,
    Plugins,
    ScenarioName,
    Sets,
    Steps,
    Teacher,
    Team,
    WithinBudget,
)
from cflenv.experiments.common.seeds import MAX_SEEDS

Grids = Annotated[
    list[str] | None,
    Option("--grid", metavar="KEY=A,B", help="Try each value. Repeat for all combinations."),
]
Workers = Annotated[
    int | None, Option(min=1, help="Local processes. Unset: one for each core, up to 4.")
]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run on a Ray cluster instead.")]
_POLICY_HELP = (
    "A baseline, `baselines` for all, `pretrained`, a checkpoint's or a sweep's folder, "
    "file.py:name or module:name. Repeatable; gaps are to the first. LABEL=... renames it, and "
    "those with one LABEL are training runs of one policy."
)


def benchmark(
    policies: Annotated[list[str] | None, Option("--policy", help=_POLICY_HELP)] = None,
    scenarios: Annotated[
        list[str] | None,
        Option(
            "--scenario",
            help="A preset, a file or `challenge`. Repeatable. Unset: the suite.",
        ),
    ] = None,
    sets: Sets = None,
    grids: Grids = None,
    plugins: Plugins = None,
    baselines: Annotated[bool, Option(help="Add all baselines, if no --policy is one.")] = True,
    tune: Annotated[bool, Option(help="Tune baselines where no tuned settings ship.")] = True,
    num_seeds: NumSeeds = 50,
    num_tests: Annotated[int, Option("--tests", min=1, help="Points on a learning curve.")] = 10,
    metrics: Annotated[
        list[str] | None,
        Option("--metric", help="For figures and pivots. Repeatable. Unset: return, accuracy."),
    ] = None,
    figures: Annotated[bool, Option(help="Draw figures for a paper, as PDF and PNG.")] = True,
    curves: Annotated[
        bool, Option("--curves", help="Also draw over rounds, time and energy.")
    ] = False,
    workers: Workers = None,
    ray: Ray = None,
    torch_device: Annotated[str, Option(help="Where episodes run, such as cuda.")] = "cpu",
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Compare policies on the suite, in tables and a report. The same --out resumes."""
    from cflenv import experiments
    from cflenv.experiments.evaluation.formats import as_text, terminal_width

    with _running("benchmark", out) as (folder, report):
        results = experiments.benchmark(
            _labelled(policies or []),
            scenarios or experiments.SUITE,
            seeds=range(num_seeds),
            overrides=dict(map(options.assignment, sets or [])),
            grid=_grid(grids or []),
            plugins=plugins or [],
            baselines=baselines,
            tune=tune,
            num_tests=num_tests,
            metrics=metrics or [],
            figures=figures,
            curves=curves,
            out=folder,
            overwrite=overwrite,
            workers=workers or _default_workers(ray),
            ray=ray,
            torch_device=torch_device,
            report=report,
        )
    if as_json:
        terminal.show(results.summary, as_json)
    else:
        print("\n".join(as_text(each, terminal_width()) for each in results.tables()))
    terminal.say(f"The results, the tables and report.html are in {folder}")
    if not results.failures.empty:
        _fail(results.failure_note(), folder)


def sweep(
    scenario: ScenarioName = "small",
    sets: Sets = None,
    grids: Grids = None,
    plugins: Plugins = None,
    num_seeds: Annotated[
        int, Option("--seeds", min=1, max=MAX_SEEDS, help="Number of runs per variant.")
    ] = 3,
    steps: Steps = 1_000_000,
    networks: Networks = 16,
    layer: Layer = None,
    teacher: Teacher = None,
    team: Team = False,
    within_budget: WithinBudget = False,
    workers: Workers = None,
    ray: Ray = None,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train over seeds and grids, a checkpoint for each. The same --out resumes."""
    from cflenv import experiments

    with _running("sweep", out) as (folder, report):
        table = experiments.sweep(
            scenario,
            folder,
            seeds=range(num_seeds),
            overrides=dict(map(options.assignment, sets or [])),
            grid=_grid(grids or []),
            plugins=plugins or [],
            overwrite=overwrite,
            workers=workers or _default_workers(ray),
            ray=ray,
            report=report,
            steps=steps,
            num_networks=networks,
            layer=layer,
            teacher=teacher,
            team=team,
            within_budget=within_budget,
        )
    terminal.show(table if as_json else table.drop(columns="variant"), as_json)
    if "error" in table:
        errors = table["error"].dropna()
        _fail(f"{len(errors)} of {len(table)} runs failed: {'; '.join(errors.unique())}", folder)


@contextmanager
def _running(name: str, out: Path | None) -> Iterator[tuple[Path, Callable[[int, int], None]]]:
    """The folder, and what shows the progress."""
    from cflenv.experiments.benchmarking.runner import FailedJobsWarning
    from cflenv.experiments.common.output import destination

    has_begun = False

    def report(num_done: int, total: int) -> None:
        nonlocal has_begun
        if not has_begun:
            terminal.say(
                f"{num_done} of {total} jobs are already done in {folder}."
                if num_done
                else f"Saving to {folder}. If this run stops, repeat it with --out {folder}."
            )
        has_begun = True
        show(num_done, total)

    with (
        destination(out, name) as folder,
        # Ray and users' files print, and standard output is kept for the result.
        redirect_stdout(sys.stderr),
        terminal.progress_bar("Jobs") as show,
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", FailedJobsWarning)
        yield folder, report


def _default_workers(ray: str | None) -> int:
    """Each has its own torch and its own data, so a laptop's memory sets the limit."""
    from joblib import cpu_count

    return 1 if ray else min(cpu_count(), 4)


def _fail(note: str, folder: Path) -> None:
    terminal.say(f"error: {note}\nThe tracebacks are in {folder / 'failures.txt'}")
    raise Exit(1)


def _labelled(policies: list[str]) -> dict[str, list[str]]:
    """
    >>> _labelled(["nearest", "ours=runs/a=b", "ours=runs/c"])
    {'nearest': ['nearest'], 'ours': ['runs/a=b', 'runs/c']}
    """
    named: dict[str, list[str]] = {}
    for text in policies:
        label, equals, policy = text.partition("=")
        if not equals or Path(text).exists() or Path(text.rpartition(":")[0]).is_file():
            label = policy = text
        named.setdefault(label, []).append(policy)
    return named


def _grid(texts: list[str]) -> dict[str, list[Any]]:
    """Each key's values, which are read as those of ``--set`` are.

    >>> _grid(["model.hidden=[8, 4],[]", "attack.kind=alie, ipm"])
    {'model.hidden': [[8, 4], []], 'attack.kind': ['alie', 'ipm']}
    """
    grid = {}
    for text in texts:
        key, _, listed = (piece.strip() for piece in text.partition("="))
        if not listed or key in grid:
            raise ValueError(f"--grid takes KEY=A,B once for each key, got {text!r}")
        try:
            grid[key] = tomllib.loads(f"values = [{listed}]")["values"]
        except tomllib.TOMLDecodeError:
            grid[key] = [options.assignment(f"{key}={each}")[1] for each in listed.split(",")]
    return grid
