"""The ``cflenv`` command. Each command imports what it needs, so that ``--help`` is quick."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from cflenv.experiments import options, terminal
from cflenv.experiments.benchmarking import commands
from cflenv.experiments.benchmarking.commands import (
    Layer,
    Networks,
    Steps,
    Teacher,
    Team,
    WithinBudget,
)
from cflenv.experiments.options import Json, NumSeeds, Out, Overwrite, Plugins, ScenarioName, Sets

app = typer.Typer(
    help="Train, evaluate and compare link-selection policies for federated learning under attack.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of the run.")]
_POLICY_HELP = "A baseline, `pretrained`, a checkpoint's folder, file.py:name or module:name."


@app.command()
def demo(
    scenario: ScenarioName = "small",
    sets: Sets = None,
    plugins: Plugins = None,
    steps: Steps = 800_000,
    seed: Seed = 0,
    num_seeds: NumSeeds = 20,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a policy, compare it with the baselines, and save a figure."""
    from cflenv.experiments.comparison import BASELINES, compare
    from cflenv.experiments.output import claim, destination, taken
    from cflenv.experiments.training import train

    settings = options.scenario(scenario, sets, plugins)
    if out and (out / "results.png").exists() and not overwrite:
        raise taken(f"{out} holds a finished comparison")
    with destination(out, "demo") as folder:
        with terminal.training_bar(steps) as report:
            train(settings, folder, steps=steps, seed=seed, overwrite=overwrite, report=report)
        policies = {"gnn_ppo": folder, **{name: name for name in BASELINES}}
        with claim(folder, reuse=True):
            summary = compare(policies, settings, range(num_seeds), folder, terminal.track)
    terminal.show(summary, as_json, note=f"The policy, the tables and results.png are in {folder}")


@app.command()
def train(
    scenario: ScenarioName = "small",
    sets: Sets = None,
    plugins: Plugins = None,
    steps: Steps = 1_000_000,
    seed: Seed = 0,
    networks: Networks = 16,
    layer: Layer = "rank",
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

    from cflenv.experiments import training
    from cflenv.experiments.output import destination

    settings = options.scenario(scenario, sets, plugins)
    with destination(out, "train") as out, terminal.training_bar(steps) as report:
        terminal.say(f"Saving to {out}. If this run stops, repeat it with --out {out} to resume.")
        training.train(
            settings,
            out,
            steps=steps,
            seed=seed,
            num_networks=networks,
            layer=layer,
            teacher=teacher,
            team=team,
            within_budget=within_budget,
            overwrite=overwrite,
            tensorboard=tensorboard,
            report=report,
        )
    last = pd.read_csv(out / "learning_curve.csv").tail(1)
    terminal.show(last.assign(checkpoint=str(out)), as_json)


@app.command()
def evaluate(
    policies: Annotated[list[str], Option("--policy", help=f"{_POLICY_HELP} Repeat to compare.")],
    scenario: ScenarioName = "small",
    sets: Sets = None,
    plugins: Plugins = None,
    num_seeds: NumSeeds = 20,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score policies on the same unseen episodes. With --out, save every episode and a figure."""
    from cflenv.experiments.comparison import compare
    from cflenv.experiments.output import claim

    settings = options.scenario(scenario, sets, plugins)
    chosen = {name: options.policy(name) for name in policies}
    with claim(out, reuse=overwrite) if out else nullcontext():
        summary = compare(chosen, settings, range(num_seeds), out, terminal.track)
    terminal.show(summary, as_json, note=f"Saved to {out}" if out else None)


app.command()(commands.benchmark)
app.command()(commands.sweep)


@app.command()
def render(
    policy: Annotated[str, Option(help=_POLICY_HELP)] = "lowest_loss",
    scenario: ScenarioName = "small",
    sets: Sets = None,
    plugins: Plugins = None,
    seed: Annotated[int, Option(min=0, help="Of the episode, as in `benchmark`.")] = 0,
    every: Annotated[int, Option(min=1, help="Rounds per frame.")] = 1,
    fps: Annotated[float, Option(min=0.1, max=50, help="Frames per second.")] = 8,
    out: Annotated[Path | None, Option(help="The GIF file to write.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Draw one episode as a GIF."""
    from cflenv.experiments.animation import animate
    from cflenv.experiments.output import destination

    settings, player = options.scenario(scenario, sets, plugins), options.policy(policy)
    with (
        destination(out and out.parent, "render") as folder,
        commands.progress_bar("Drawing") as report,
    ):
        out = out or folder / "episode.gif"
        animate(
            player,
            settings,
            out,
            seed=seed,
            every=every,
            fps=fps,
            overwrite=overwrite,
            report=report,
        )
    terminal.say(f"Saved to {out}")


@app.command()
def audit(
    policy: Annotated[str, Option(help=_POLICY_HELP)],
    scenario: ScenarioName = "small",
    sets: Sets = None,
    plugins: Plugins = None,
    num_seeds: NumSeeds = 4,
    victims: Annotated[int, Option(min=1, help="Device-rounds to attack per episode.")] = 25,
    attacks: Annotated[
        list[str] | None, Option("--attack", help="Repeatable. Unset: all that apply.")
    ] = None,
    iterations: Annotated[int, Option(min=1, help="Of each optimizing attack.")] = 300,
    restarts: Annotated[int, Option(min=1, help="Starts per link and attack.")] = 1,
    informed: Annotated[
        bool, Option("--informed/--naive", help="Naive: attack the difference of two messages.")
    ] = True,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Reconstruct training data from a policy's links, and compare with the fast score."""
    from cflenv.experiments.audit import audit
    from cflenv.experiments.output import destination

    settings, player = options.scenario(scenario, sets, plugins), options.policy(policy)
    with destination(out, "audit") as folder:
        table = audit(
            player,
            settings,
            folder,
            seeds=range(num_seeds),
            num_victims=victims,
            attacks=attacks,
            iterations=iterations,
            restarts=restarts,
            informed=informed,
            overwrite=overwrite,
        )
    terminal.show(table, as_json, note=f"Saved to {folder}")


@app.command()
def reproduce(
    name: Annotated[str, Argument(help="Which study; `cflenv list` names them.")],
    quick: Annotated[bool, Option("--quick", help="A trial of seconds, not for citing.")] = False,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Redraw a paper's figures, or one of our studies."""
    from cflenv.experiments import reproductions
    from cflenv.experiments.output import claim, destination

    study = reproductions.find(name)
    with destination(out, name) as folder, claim(folder, reuse=overwrite):
        table = study(folder, quick=quick)
    terminal.show(table, as_json, note=f"Saved to {folder}")


@app.command()
def speed(
    groups: Annotated[
        list[str] | None,
        Argument(help="Some of peers, limit, scale, memory, training, adapters, start_up, parts."),
    ] = None,
    peers: Annotated[Path, Option(help="The environment that `make peers` made.")] = Path(".peers"),
    seconds: Annotated[float, Option(min=0, help="How long each side of each row runs.")] = 0.6,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Time every part and interface against the peers and this machine's limit."""
    from cflenv.experiments.output import claim, save_table
    from cflenv.experiments.timing import survey

    if not groups and not peers.is_dir():
        terminal.say(f"There are no peers in {peers}; `make peers` installs them.")
    with claim(out, reuse=overwrite) if out else nullcontext():
        table = survey.speed(
            groups or (),
            peers if peers.is_dir() else None,
            seconds,
            lambda row: terminal.say(
                f"{row.work}: " + (f"{row.ms:.2f} ms" if row.ms else row.note)
            ),
        )
        if out:
            save_table(table, out / "speed.csv")
    terminal.show(table, as_json)


@app.command("list")
def list_names(
    scenario: Annotated[str | None, Option(help="Print this scenario in full instead.")] = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """List the presets, baselines, reproductions and the kinds of each part."""
    from cflenv.experiments.catalog import catalog

    settings = options.scenario(scenario or "small", sets, plugins)
    if scenario or sets:
        terminal.show_settings(settings.to_dict(), as_json)
    else:
        terminal.show_catalog(catalog(), as_json)


def main() -> None:
    """Run the command line. A mistake of the user's is one line, not a traceback."""
    try:
        app()
    except (ValueError, OSError, ImportError, MemoryError) as error:
        if options.raised_by_users_code(error):
            raise
        terminal.say(f"error: {terminal.one_line(error)}")
        sys.exit(1)
