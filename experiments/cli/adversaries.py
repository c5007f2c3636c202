"""``cflenv exploit`` and ``cflenv league``."""

from typing import Annotated, Any

from typer import Option

from cflenv.experiments.cli import options, terminal
from cflenv.experiments.cli.evaluate import OwnScenario, policies_and_scenario
from cflenv.experiments.cli.options import (
    POLICY_HELP,
    Json,
    NumSeeds,
    Out,
    Overwrite,
    Plugins,
    Seed,
    Sets,
)
from cflenv.experiments.common.user_code import import_plugin

_NUM_SHOWN = 6


def exploit(
    policy: Annotated[str, Option(help=POLICY_HELP)],
    scenario: OwnScenario = None,
    sets: Sets = None,
    plugins: Plugins = None,
    knows: Annotated[
        str | None, Option(help="What the attackers know: local or all. Unset: all.")
    ] = None,
    generations: Annotated[int, Option(min=1, help="Of the search, 16 episodes each.")] = 48,
    seed: Seed = 0,
    num_seeds: NumSeeds = 8,
    out: Out = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train attackers against a policy and rule, and report the worst case of all attacks."""
    from cflenv.experiments.common.output import destination
    from cflenv.experiments.exploitation import worst_case

    chosen, settings = policies_and_scenario([policy], scenario, sets, plugins)
    level: Any = knows  # The scenario checks it.
    with destination(out, "exploit") as folder, terminal.progress_bar("Attacking") as report:
        table = worst_case.exploit(
            chosen[policy],
            settings,
            folder,
            knows=level,
            num_generations=generations,
            seed=seed,
            seeds=range(num_seeds),
            overwrite=overwrite,
            report=report,
        )
    always = [worst_case.BEST_RESPONSE, "backdoor", worst_case.ORACLE, worst_case.ALONE]
    is_shown = (table.index < _NUM_SHOWN) | table["attack"].isin(always)
    note = (
        f"The worst case is the first row; {folder / worst_case.RESULTS_NAME} has all attacks.\n"
        f"To meet the best response again: --set attack.kind=agent --set attack.attacker={folder}"
    )
    terminal.show(table if as_json else table[is_shown], as_json, note)


def league(
    sets: Sets = None,
    plugins: Plugins = None,
    seasons: Annotated[int, Option(min=1, help="In all. One takes under a minute.")] = 21,
    seed: Seed = 0,
    out: Out = None,
) -> None:
    """Train the rule `learned` against a league of attackers. The same --out resumes."""
    from cflenv.experiments.common.output import destination
    from cflenv.experiments.league.seasons import train_rule

    for plugin in plugins or []:
        import_plugin(plugin)
    overrides = dict(map(options.assignment, sets or []))
    with destination(out, "league") as folder, terminal.progress_bar("Seasons") as report:
        terminal.say(f"Saving to {folder}. If this run stops, repeat it with --out {folder}.")
        train_rule(folder, seasons, seed=seed, overrides=overrides, report=report)
    terminal.say(f"To use it: --set aggregation.kind=learned --set aggregation.weights={folder}")
