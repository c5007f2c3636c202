"""``cflenv audit``, ``cflenv reproduce`` and ``cflenv speed``."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cflenv.experiments.cli import terminal
from cflenv.experiments.cli.evaluate import OwnScenario, policies_and_scenario
from cflenv.experiments.cli.options import (
    POLICY_HELP,
    Json,
    NumSeeds,
    Out,
    Overwrite,
    Plugins,
    Sets,
)


def audit(
    policy: Annotated[str, Option(help=POLICY_HELP)],
    scenario: OwnScenario = None,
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
    from cflenv.experiments.common.output import destination
    from cflenv.experiments.leakage.audit import audit

    chosen, settings = policies_and_scenario([policy], scenario, sets, plugins)
    with destination(out, "audit") as folder:
        table = audit(
            chosen[policy],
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


def reproduce(
    name: Annotated[str, Argument(help="Which study; `cflenv list` names them.")],
    quick: Annotated[bool, Option("--quick", help="A trial of seconds, not for citing.")] = False,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Redraw a paper's figures, or one of our studies."""
    from cflenv.experiments import reproductions
    from cflenv.experiments.common.output import claim, destination

    study = reproductions.find(name)
    with destination(out, name) as folder, claim(folder, reuse=overwrite):
        table = study(folder, quick=quick)
    terminal.show(table, as_json, note=f"Saved to {folder}")


def speed(
    groups: Annotated[
        list[str] | None,
        Argument(
            help="Of peers, limit, scale, memory, training, adapters, start_up, parts, kernels."
        ),
    ] = None,
    peers: Annotated[Path, Option(help="The environment that `make peers` made.")] = Path(".peers"),
    seconds: Annotated[float, Option(min=0, help="How long each side of each row runs.")] = 0.6,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Time every part and interface against the peers and this machine's limit."""
    from cflenv.experiments.common.output import claim, save_table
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
