"""One HTML page with the tables and figures, which loads nothing and runs nothing."""

import base64
import io
from importlib.resources import files
from typing import Any

import pandas as pd
import tomli_w
from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from cflenv.experiments.benchmarking.charts import NUM_STYLES, charts, style
from cflenv.experiments.benchmarking.results import Results
from cflenv.experiments.benchmarking.worst_case import worst_case_tables
from cflenv.experiments.evaluation.marks import MARKS, marked
from cflenv.experiments.evaluation.tables import overview, pivots, scenario_table


def html_report(results: Results, about: dict[str, Any]) -> str:
    sections = [
        {
            "table": scenario_table(cells),
            "pivots": [*pivots(cells, results.metrics), *worst_case_tables(cells)],
            "figures": [
                _figure(results, group) for group in _groups(cells) if group["num_seeds"].any()
            ],
            "overrides": _overrides(cells),
            "settings": {
                name: tomli_w.dumps(table) for name, table in about["scenarios"][scenario].items()
            },
        }
        for scenario, cells in results.summary.groupby("scenario", sort=False)
    ]
    template = (files(__package__) / "report.html").read_text("utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    return environment.from_string(template).render(
        overviews=[*results.score_tables(), overview(results.summary)] if len(sections) > 1 else [],
        sections=sections,
        failures=results.failures.to_dict("records"),
        first=results.summary.iloc[0],
        has_grid=bool(results.grid_keys),
        about=about,
    )


def _groups(cells: pd.DataFrame) -> list[pd.DataFrame]:
    """The cells that share a figure: all if they can be told apart, or else each variant's."""
    by_variant = len(cells) > NUM_STYLES and cells["policy"].nunique() > 1
    groups = [each for _, each in cells.groupby("variant", sort=False)] if by_variant else [cells]
    return [
        group.iloc[start : start + NUM_STYLES]
        for group in groups
        for start in range(0, len(group), NUM_STYLES)
    ]


def _figure(results: Results, cells: pd.DataFrame) -> dict[str, Any]:
    """The legend is HTML, so that a name in any script is shown, and can be searched for."""
    names = cells["policy"] + (", " + cells["variant"] if results.grid_keys else "")
    legend = [
        {"name": marked(name, cell, MARKS), "style": style(index)}
        for index, (name, cell) in enumerate(zip(names, cells.to_dict("records"), strict=True))
        if cell["num_seeds"]
    ]
    return {"legend": legend, "svg": _encoded(charts(results, cells))}


def _encoded(figure: Figure) -> str:
    image = io.BytesIO()
    # Without these, an SVG holds the time and random ids.
    with rc_context({"svg.hashsalt": "cflenv"}):
        figure.savefig(image, format="svg", metadata={"Date": None})
    return base64.b64encode(image.getvalue()).decode()


def _overrides(cells: pd.DataFrame) -> list[tuple[str, str]]:
    played = cells[cells["num_seeds"] > 0].to_dict("records")
    pairs = [(cell["policy"], cell["overrides"]) for cell in played if cell["overrides"] != "{}"]
    return list(dict.fromkeys(pairs))
