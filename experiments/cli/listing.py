"""``cflenv list``."""

from typing import Annotated

from typer import Option

from cflenv.experiments.cli import options, terminal
from cflenv.experiments.cli.options import Json, Plugins, Sets


def list_names(
    scenario: Annotated[str | None, Option(help="Print this scenario in full instead.")] = None,
    sets: Sets = None,
    plugins: Plugins = None,
    as_json: Json = False,
) -> None:
    """List the presets, baselines, reproductions and the kinds of each part."""
    from cflenv.experiments.reference.catalog import catalog

    settings = options.scenario(scenario or "small", sets, plugins)
    if scenario or sets:
        terminal.show_settings(settings.to_dict(), as_json)
    else:
        terminal.show_catalog(catalog(), as_json)
