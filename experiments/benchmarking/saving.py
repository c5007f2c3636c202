"""The files that a benchmark leaves in its folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cflenv.common.files import write_atomically
from cflenv.experiments.benchmarking.fingerprints import code_fingerprint
from cflenv.experiments.benchmarking.plan import Cell
from cflenv.experiments.benchmarking.results import Results
from cflenv.experiments.common.output import save_json, save_table, versions
from cflenv.experiments.common.publishing import publishing
from cflenv.experiments.evaluation.saving import ABOUT_POLICIES, FORMAT_VERSION, save_tables
from cflenv.experiments.evaluation.summary import KEYS

FAILURES_NAME = "failures.txt"
_FIGURES = "figures"
# Marks a run that has cleared its folder and is not finished. Repeated, it must not clear it again.
OVERWRITING = ".overwriting"


def save_results(
    results: Results,
    about: dict[str, Any],
    out: Path,
    *,
    overwrite: bool,
    figures: bool,
    curves: bool,
) -> None:
    from cflenv.experiments.benchmarking.plots import save_figures
    from cflenv.experiments.benchmarking.report import html_report

    summary = results.summary
    # A figure of other results must not stay beside these.
    drawn = [
        f"{_FIGURES}/{file.name}"
        for kind in ("pdf", "png")
        for file in (out / _FIGURES).glob(f"*.{kind}")
    ]
    with publishing(out, overwrite=overwrite, optional=[FAILURES_NAME, *drawn]) as folder:
        save_json(about, folder / "benchmark.json")
        save_tables(summary, results.episodes, results.rounds, results.tables(), folder)
        save_table(results.overall, folder / "overall.csv")
        save_failures(results.failures.drop(columns=["reason", *results.grid_keys]), folder)
        page = html_report(results, about)
        write_atomically(folder / "report.html", page.encode(errors="replace"))
        if figures:
            save_figures(results, folder / _FIGURES, curves)


def save_failures(failures: pd.DataFrame, out: Path) -> None:
    """Each row's ``traceback`` under its other columns. No failure leaves no file."""
    if failures.empty:
        return
    names = failures.drop(columns="traceback").astype(str).agg(" / ".join, axis="columns")
    text = "\n".join("== " + names + "\n" + failures["traceback"])
    write_atomically(out / FAILURES_NAME, text.encode(errors="replace"))


def describe(
    cells: Sequence[Cell], results: Results, seeds: list[int], num_tests: int
) -> dict[str, Any]:
    """All that the results depend on."""
    scenarios: dict[str, dict[str, Any]] = {}
    for cell in cells:
        scenarios.setdefault(cell.scenario, {})[cell.variant.name] = cell.variant.scenario.to_dict()
    policies = results.summary.set_index(KEYS).filter(ABOUT_POLICIES).fillna("").to_dict("index")
    return {
        "format_version": FORMAT_VERSION,
        "seeds": seeds,
        "num_tests": num_tests,
        "versions": versions(),
        "code_fingerprint": code_fingerprint(),
        "cells": [
            cell.labels
            | {"run": cell.run.number, "source": cell.run.source}
            | policies[cell.scenario, cell.variant.name, cell.policy]
            | {"fingerprints": cell.fingerprints}
            for cell in cells
        ],
        "scenarios": scenarios,
    }
