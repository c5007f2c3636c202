"""What commands print. Results go to standard output, and all else to standard error."""

import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import tomli_w
from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from cflenv.experiments.common.labels import printable

if TYPE_CHECKING:
    import pandas as pd


def escape_what_cannot_be_encoded() -> None:
    """Redirected output on Windows is in a code page, which lacks most symbols."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def say(text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=sys.stderr)


def one_line(error: BaseException) -> str:
    from pydantic import ValidationError

    from cflenv.common.settings import explain

    if isinstance(error, ValidationError):
        return printable(explain(error))
    if isinstance(error, OSError) and error.filename:
        return printable(f"{error.filename}: {error.strerror}")
    # A MemoryError may have no text.
    return " ".join(str(error).split("\n")) or type(error).__name__


def track[T](items: Sequence[T], description: str) -> Iterable[T]:
    return progress.track(items, description, console=Console(stderr=True), transient=True)


@contextmanager
def training_bar(steps: int) -> Iterator[Callable[[dict[str, float]], None]]:
    """A progress bar, and the function that feeds it rows of the learning curve."""
    columns = *progress.Progress.get_default_columns(), progress.TextColumn("{task.fields[latest]}")
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task("Training", total=steps, latest="")
        yield lambda row: bar.update(
            task, completed=row["steps"], latest=f"return {row['return']:.0f}"
        )


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Gives the function that takes the numbers done and in all. A log gets a line each tenth."""
    console = Console(stderr=True)
    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
    with progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task, last_tenth = bar.add_task(description, total=None), 0

        def report(num_done: int, total: int) -> None:
            nonlocal last_tenth
            bar.update(task, completed=num_done, total=total)
            if bar.disable and 10 * num_done // total > last_tenth:
                last_tenth = 10 * num_done // total
                say(f"{description}: {num_done} of {total}")

        yield report


def show(table: pd.DataFrame, as_json: bool, note: str | None = None) -> None:
    if as_json:
        print(table.to_json(orient="records", double_precision=15))
        return
    if "gap_low" in table:
        _show_comparison(table)
    else:
        _show_grid(table)
    if note:
        say(note)


def _show_comparison(summary: pd.DataFrame) -> None:
    from cflenv.experiments.evaluation.formats import as_text, terminal_width
    from cflenv.experiments.evaluation.tables import comparison_table

    print(as_text(comparison_table(summary), terminal_width()))


def _show_grid(table: pd.DataFrame) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, padding=0)
    for name, column in table.items():
        grid.add_column(
            Text(printable(f" {name}")),
            justify="left" if column.dtype.kind == "O" else "right",
            overflow="fold",
        )
    for row in table.astype(object).fillna("").itertuples(index=False):
        grid.add_row(*(Text(f" {_cell(value)}") for value in row))
    # A pipe has no width to fit.
    Console(width=None if sys.stdout.isatty() else 10_000).print(grid)


def show_settings(settings: dict[str, Any], as_json: bool) -> None:
    text = json.dumps(settings) if as_json else tomli_w.dumps(settings)
    # TOML must be UTF-8, which only ASCII is under every encoding of the output.
    print("".join(each if each.isascii() else f"\\U{ord(each):08x}" for each in text))


def show_catalog(catalog: dict[str, dict[str, str]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(catalog))
        return
    grid = Table.grid(padding=(0, 2))
    for heading, entries in catalog.items():
        grid.add_row(Text(heading, style="bold"))
        for name, summary in entries.items():
            grid.add_row(Text(printable(f"  {name}")), Text(printable(summary)))
    Console().print(grid)


def _cell(value: object) -> str:
    if not isinstance(value, float):
        return printable(str(value))
    if 0 < abs(value) < 0.01:
        return f"{value:.2e}"
    if abs(value) < 10:
        return f"{value:.3f}"
    return f"{value:.1f}" if abs(value) < 1e7 else f"{value:.2e}"
