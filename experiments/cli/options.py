"""The options that commands share, and what they stand for."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cflenv.experiments.common.seeds import MAX_SEEDS
from cflenv.experiments.common.user_code import import_plugin

if TYPE_CHECKING:
    from cflenv.scenario import Scenario


def _one_value_each(sets: list[str] | None) -> list[str] | None:
    values: dict[str, Any] = {}
    for key, value in map(assignment, sets or []):
        if values.setdefault(key, value) is not value and values[key] != value:
            raise ValueError(f"--set {key} takes one value, got {values[key]!r} and {value!r}")
    return sets


ScenarioName = Annotated[str, Option("--scenario", help="A preset's name or a TOML file.")]
Sets = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.", callback=_one_value_each
    ),
]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", help="A Python file that defines kinds. Repeatable.")
]
Out = Annotated[Path | None, Option("--out", help="Folder for the results.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the results in --out.")]
# The bootstrap of a confidence interval takes 160 kB for each seed.
NumSeeds = Annotated[
    int, Option("--seeds", min=1, max=MAX_SEEDS, help="Number of unseen episodes.")
]
Json = Annotated[bool, Option("--json", help="Print the result alone, as JSON.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seed of the run.")]
POLICY_HELP = "A baseline, `pretrained`, a checkpoint's folder, file.py:name or module:name."
Steps = Annotated[int, Option(min=1, help="Device-steps to train for.")]
Networks = Annotated[int, Option(min=1, help="Networks that play at once.")]
Layer = Annotated[
    str | None,
    Option(
        help="The network: edge, recurrent, rank, the deeper attention, Yang's gcn, plain_gcn or "
        "mlp. Unset: rank where actions are scores, and else edge."
    ),
]
Teacher = Annotated[
    str | None, Option(help="A baseline, `pretrained` or a checkpoint's folder, to imitate first.")
]
Team = Annotated[bool, Option("--team", help="Train for the return of the whole network.")]
WithinBudget = Annotated[
    bool, Option("--within-budget", help="Never ask for more links than the power allows.")
]


def scenario(name: str, sets: list[str] | None, plugins: list[Path] | None) -> Scenario:
    from cflenv.scenario import load_scenario

    for plugin in plugins or []:
        import_plugin(plugin)
    return load_scenario(name, dict(map(assignment, sets or [])))


def assignment(text: str) -> tuple[str, Any]:
    """A key and its value, which is read as TOML or else taken as text.

    >>> assignment("model.hidden=[32, 16]"), assignment("attack.kind = alie")
    (('model.hidden', [32, 16]), ('attack.kind', 'alie'))
    """
    key, equals, value = (piece.strip() for piece in text.partition("="))
    if not equals:
        raise ValueError(f"--set takes KEY=VALUE, got {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value
