"""A run's folder: whether it holds a run to resume, and making room for a new one."""

from pathlib import Path

from cflenv.experiments.common.output import set_aside
from cflenv.experiments.training.progress import PROGRESS_NAME
from cflenv.policies.checkpoints import SETTINGS_NAME, WEIGHTS_NAME
from cflenv.scenario import Scenario

SCENARIO_NAME, CURVE_NAME, FIGURE_NAME = "scenario.toml", "learning_curve.csv", "learning_curve.png"
LOG_NAME, IMITATION_NAME = "tensorboard", "imitation"
# Stands in for the progress file until there is some progress.
_MARK = ".training"
# The progress comes first, so that a kill in the middle of a move leaves no half run to resume.
_RUN_NAMES = (
    *(PROGRESS_NAME, SETTINGS_NAME, WEIGHTS_NAME, SCENARIO_NAME, CURVE_NAME, FIGURE_NAME),
    *(LOG_NAME, IMITATION_NAME),
    # A comparison of the earlier policy would pass for one of the new.
    *("summary.csv", "episodes.csv", "rounds.csv", "evaluation.json", "results.png"),
)


def holds_run(folder: Path) -> bool:
    return (folder / PROGRESS_NAME).exists() or (folder / _MARK).exists()


def begin_run(folder: Path, scenario: Scenario, overwrite: bool) -> None:
    (folder / _MARK).touch()
    if overwrite:
        had_scenario = (folder / SCENARIO_NAME).exists()
        set_aside(folder, _RUN_NAMES)
        if had_scenario:
            # The command that resumes this run may name that very file.
            scenario.save(folder / SCENARIO_NAME)


def note_progress(folder: Path) -> None:
    (folder / _MARK).unlink(missing_ok=True)
