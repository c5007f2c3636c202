"""``cflenv record``."""

from typing import Annotated

from typer import Option

from cflenv.experiments.cli import terminal
from cflenv.experiments.cli.evaluate import OwnScenario, policies_and_scenario
from cflenv.experiments.cli.options import POLICY_HELP, Out, Overwrite, Plugins, Sets
from cflenv.experiments.common.seeds import MAX_SEEDS


def record(
    policy: Annotated[str, Option(help=POLICY_HELP)],
    scenario: OwnScenario = None,
    sets: Sets = None,
    plugins: Plugins = None,
    seeds: Annotated[int, Option(min=1, max=MAX_SEEDS, help="Number of episodes.")] = 20,
    first_seed: Annotated[int, Option(min=0, help="The others follow it.")] = 0,
    epsilon: Annotated[float, Option(min=0, max=1, help="Share of random actions.")] = 0,
    state: Annotated[bool, Option("--state", help="Also store the central state.")] = False,
    levels: Annotated[
        list[str] | None,
        Option("--level", metavar="CONTROL=LEVEL", help="Hold a control at 0 to 1. Repeatable."),
    ] = None,
    evaluation: Annotated[
        bool, Option("--evaluation", help="Play the unseen episodes instead. Do not train on them.")
    ] = False,
    out: Out = None,
    overwrite: Overwrite = False,
) -> None:
    """Save a policy's training episodes, for offline learning."""
    from cflenv.experiments.common.output import destination
    from cflenv.experiments.offline import recorder

    chosen, settings = policies_and_scenario([policy], scenario, sets, plugins)
    with destination(out, "record") as folder, terminal.progress_bar("Recording") as report:
        recorder.record(
            chosen[policy],
            settings,
            range(first_seed, first_seed + seeds),
            folder,
            epsilon=epsilon,
            state=state,
            levels=dict(map(_level, levels or [])),
            evaluation=evaluation,
            overwrite=overwrite,
            report=report,
        )
    terminal.say(f"Saved to {folder}")


def _level(text: str) -> tuple[str, float]:
    control, _, level = text.partition("=")
    try:
        return control.strip(), float(level)
    except ValueError:
        raise ValueError(f"--level takes CONTROL=LEVEL, as in power=1, got {text!r}") from None
