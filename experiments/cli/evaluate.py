"""``cflenv evaluate`` and ``cflenv render``."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cflenv.experiments.cli import options, terminal
from cflenv.experiments.cli.options import (
    POLICY_HELP,
    Json,
    NumSeeds,
    Out,
    Overwrite,
    Plugins,
    Sets,
)
from cflenv.experiments.common import user_code

if TYPE_CHECKING:
    from cflenv.scenario import Scenario

OwnScenario = Annotated[
    str | None,
    Option("--scenario", help="A preset's name or a TOML file. Unset: a run's own, or small."),
]


def evaluate(
    policies: Annotated[list[str], Option("--policy", help=f"{POLICY_HELP} Repeat to compare.")],
    scenario: OwnScenario = None,
    sets: Sets = None,
    plugins: Plugins = None,
    num_seeds: NumSeeds = 20,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score policies on the same unseen episodes. With --out, save every episode and a figure."""
    from cflenv.experiments.common.output import claim
    from cflenv.experiments.evaluation.comparison import compare

    chosen, settings = policies_and_scenario(policies, scenario, sets, plugins)
    with claim(out, reuse=overwrite) if out else nullcontext():
        summary = compare(chosen, settings, range(num_seeds), out, terminal.track)
    terminal.show(summary, as_json, note=f"Saved to {out}" if out else None)


def render(
    policy: Annotated[str, Option(help=POLICY_HELP)] = "lowest_loss",
    scenario: OwnScenario = None,
    sets: Sets = None,
    plugins: Plugins = None,
    seed: Annotated[int, Option(min=0, help="Of the episode, as in `benchmark`.")] = 0,
    every: Annotated[int, Option(min=1, help="Rounds per frame.")] = 1,
    fps: Annotated[float, Option(min=0.1, max=50, help="Frames per second.")] = 8,
    out: Annotated[Path | None, Option(help="The GIF file to write.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Draw one episode as a GIF."""
    from cflenv.experiments.common.output import destination
    from cflenv.experiments.evaluation.animation import animate

    chosen, settings = policies_and_scenario([policy], scenario, sets, plugins)
    with (
        destination(out and out.parent, "render") as folder,
        terminal.progress_bar("Drawing") as report,
    ):
        out = out or folder / "episode.gif"
        animate(
            chosen[policy],
            settings,
            out,
            seed=seed,
            every=every,
            fps=fps,
            overwrite=overwrite,
            report=report,
        )
    terminal.say(f"Saved to {out}")


def policies_and_scenario(
    policies: list[str], scenario: str | None, sets: list[str] | None, plugins: list[Path] | None
) -> tuple[dict[str, Any], Scenario]:
    from cflenv.policies.players import own_scenario
    from cflenv.scenario import load_scenario

    for plugin in plugins or []:
        user_code.import_plugin(plugin)
    chosen = {name: user_code.policy(name) for name in policies}
    changes = dict(map(options.assignment, sets or []))
    return chosen, load_scenario(scenario or own_scenario(chosen), changes)
