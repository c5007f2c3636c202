"""The ``cflenv`` command. Each command imports what it needs, so that ``--help`` is quick."""

import sys

import typer

from cflenv.experiments.cli import (
    adversaries,
    benchmark,
    evaluate,
    listing,
    record,
    studies,
    terminal,
    train,
)
from cflenv.experiments.cli.repeats import OneValueCommand
from cflenv.experiments.common import user_code

app = typer.Typer(
    help="Train, evaluate and compare link-selection policies for federated learning under attack.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


for command in (
    train.demo,
    train.train,
    evaluate.evaluate,
    benchmark.benchmark,
    benchmark.sweep,
    adversaries.exploit,
    adversaries.league,
    evaluate.render,
    record.record,
    studies.audit,
    studies.reproduce,
    studies.speed,
):
    app.command(cls=OneValueCommand)(command)
app.command("list", cls=OneValueCommand)(listing.list_names)


def main() -> None:
    """Run the command line. A mistake of the user's is one line, not a traceback."""
    terminal.escape_what_cannot_be_encoded()
    try:
        app()
    except (ValueError, OSError, ImportError, MemoryError) as error:
        if user_code.raised_by_users_code(error):
            raise
        terminal.say(f"error: {terminal.one_line(error)}")
        sys.exit(1)
