"""The files that every comparison of policies leaves."""

from pathlib import Path

import pandas as pd

from cflenv.common.files import write_atomically
from cflenv.experiments.common.output import save_table
from cflenv.experiments.evaluation.formats import Table, as_latex, as_markdown, as_text
from cflenv.experiments.evaluation.marks import OF_POLICIES
from cflenv.experiments.evaluation.summary import KEYS

FORMAT_VERSION = 1
ABOUT_POLICIES = ["made_for", *OF_POLICIES]
_WRITERS = {"tables.txt": as_text, "tables.md": as_markdown, "tables.tex": as_latex}


def save_tables(
    summary: pd.DataFrame,
    episodes: pd.DataFrame,
    rounds: pd.DataFrame,
    tables: list[Table],
    folder: Path,
) -> None:
    keys = [key for key in KEYS if key in summary]
    rounds = rounds.merge(summary.filter([*keys, *ABOUT_POLICIES]), "left", keys)
    for name, frame in {"summary": summary, "episodes": episodes, "rounds": rounds}.items():
        save_table(frame, folder / f"{name}.csv")
    for name, write in _WRITERS.items():
        write_atomically(folder / name, "\n".join(map(write, tables)).encode())
