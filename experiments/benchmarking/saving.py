"""The files that a benchmark leaves in its folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cflenv.common.files import write_atomically
from cflenv.experiments.benchmarking.fingerprints import code_fingerprint
from cflenv.experiments.benchmarking.plan import FORMAT_VERSION, Cell
from cflenv.experiments.benchmarking.results import Results
from cflenv.experiments.benchmarking.tables import as_latex, as_markdown, as_text, tables
from cflenv.experiments.common.output import as_json, save_json, save_table, set_aside, versions

_ABOUT_NAME = "benchmark.json"
FAILURES_NAME = "failures.txt"
_REPORT_NAME = "report.html"
_CSV_NAMES = {name: f"{name}.csv" for name in ("summary", "episodes", "rounds")}
_TABLE_WRITERS = {"tables.txt": as_text, "tables.md": as_markdown, "tables.tex": as_latex}


def save_results(
    results: Results, about: dict[str, Any], out: Path, *, overwrite: bool = False
) -> None:
    """Unless ``overwrite``, the files of any other benchmark are set aside first."""
    from cflenv.experiments.benchmarking.report import html_report

    path = out / _ABOUT_NAME
    if not (overwrite or (path.exists() and path.read_bytes() == as_json(about))):
        names = [*_CSV_NAMES.values(), *_TABLE_WRITERS, _REPORT_NAME, FAILURES_NAME, _ABOUT_NAME]
        set_aside(out, names)
    save_json(about, path)
    for table, name in _CSV_NAMES.items():
        save_table(getattr(results, table), out / name)
    found = tables(results)
    for name, write in _TABLE_WRITERS.items():
        write_atomically(out / name, "\n".join(map(write, found)).encode())
    save_failures(results.failures.drop(columns=["reason", *results.grid_keys]), out)
    write_atomically(out / _REPORT_NAME, html_report(results, about).encode(errors="replace"))


def save_failures(failures: pd.DataFrame, out: Path) -> None:
    """Each row's ``traceback`` under its other columns. No failure leaves no file."""
    path = out / FAILURES_NAME
    if failures.empty:
        path.unlink(missing_ok=True)
        return
    names = failures.drop(columns="traceback").astype(str).agg(" / ".join, axis="columns")
    text = "\n".join("== " + names + "\n" + failures["traceback"])
    write_atomically(path, text.encode(errors="replace"))


def describe(cells: Sequence[Cell], seeds: list[int], num_tests: int) -> dict[str, Any]:
    """All that the results depend on."""
    scenarios: dict[str, dict[str, Any]] = {}
    for cell in cells:
        scenarios.setdefault(cell.scenario, {})[cell.variant.name] = cell.variant.scenario.to_dict()
    return {
        "format_version": FORMAT_VERSION,
        "seeds": seeds,
        "num_tests": num_tests,
        "versions": versions(),
        "code_fingerprint": code_fingerprint(),
        "cells": [cell.labels | {"fingerprints": cell.fingerprints} for cell in cells],
        "scenarios": scenarios,
    }
