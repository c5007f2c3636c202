"""``cflenv train`` and ``cflenv demo``."""

from pathlib import Path
from typing import Annotated

from typer import Option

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
    Seed,
    Sets,
    Steps,
    Teacher,
    Team,
    WithinBudget,
)


def demo(
    scenario: ScenarioName = "matching",
    sets: Sets = None,
    plugins: Plugins = None,
    steps: Steps = 1_400_000,
    seed: Seed = 0,
    num_seeds: NumSeeds = 20,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a policy, compare it with the baselines, and save a figure."""
    from cflenv.experiments.common.output import claim, destination, taken
    from cflenv.experiments.evaluation.comparison import compare, suited
    from cflenv.experiments.training.ppo import train

    settings = options.scenario(scenario, sets, plugins)
    if out and (out / "results.png").exists() and not overwrite:
        raise taken(f"{out} holds a finished comparison")
    with destination(out, "demo") as folder:
        with terminal.training_bar(steps) as report:
            _say_how_to_resume(folder, overwrite)
            train(
                settings,
                folder,
                steps=steps,
                seed=seed,
                # Among rivals for one partner, a selfish policy leaves too many alone.
                team=settings.action.kind == "choice",
                plugins=plugins or [],
                overwrite=overwrite,
                report=report,
            )
        policies = {"gnn_ppo": folder, **{name: name for name in suited(settings)}}
        with claim(folder, reuse=True):
            summary = compare(policies, settings, range(num_seeds), folder, terminal.track)
    terminal.show(summary, as_json, note=f"The policy, the tables and results.png are in {folder}")


def train(
    scenario: ScenarioName = "small",
    sets: Sets = None,
    plugins: Plugins = None,
    steps: Steps = 1_000_000,
    seed: Seed = 0,
    networks: Networks = 16,
    layer: Layer = None,
    teacher: Teacher = None,
    team: Team = False,
    within_budget: WithinBudget = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Log to OUT/tensorboard.")] = False,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train GNN-PPO. The same command with the same --out resumes a stopped run."""
    import pandas as pd

    from cflenv.experiments.common.output import destination
    from cflenv.experiments.training import ppo

    settings = options.scenario(scenario, sets, plugins)
    with destination(out, "train") as out, terminal.training_bar(steps) as report:
        _say_how_to_resume(out, overwrite)
        ppo.train(
            settings,
            out,
            steps=steps,
            seed=seed,
            num_networks=networks,
            layer=layer,
            teacher=teacher,
            team=team,
            within_budget=within_budget,
            plugins=plugins or [],
            overwrite=overwrite,
            tensorboard=tensorboard,
            report=report,
        )
    last = pd.read_csv(out / "learning_curve.csv").tail(1)
    terminal.show(last.assign(checkpoint=str(out)), as_json)


def _say_how_to_resume(out: Path, overwrite: bool) -> None:
    change = " and without --overwrite" if overwrite else ""
    terminal.say(f"Saving to {out}. If it stops, repeat it with --out {out}{change} to resume.")
