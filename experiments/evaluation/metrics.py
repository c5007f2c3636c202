"""The results that tables and figures can show, and how."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pandas as pd

from cflenv.common.names import unknown


class Metric(NamedTuple):
    heading: str
    decimals: int
    factor: int = 1  # to the unit of its heading
    more_is_better: bool = False


# Those that follow the return and its gaps in a table.
MEASURES = {
    "accuracy": Metric("accuracy", 3, more_is_better=True),
    "loss": Metric("loss", 3),
    "leakage": Metric("leakage", 3),
    "energy_j": Metric("energy (mJ)", 3, factor=1000),
    "latency_s": Metric("delay (ms)", 0, factor=1000),
    "links": Metric("links", 2),
    "byzantine_links": Metric("Byz. links", 2),
    "dropped_links": Metric("dropped", 2),
    "fallbacks": Metric("fallbacks", 2),
}
METRICS = {
    "return": Metric("return", 1, more_is_better=True),
    "score": Metric("score", 1, more_is_better=True),
    "worst_accuracy": Metric("worst accuracy", 3, more_is_better=True),
    "local_accuracy": Metric("local accuracy", 3, more_is_better=True),
    **MEASURES,
}


def checked_metrics(names: str | Iterable[str]) -> tuple[str, ...]:
    listed = tuple(dict.fromkeys([names] if isinstance(names, str) else names))
    for name in listed:
        if name not in METRICS:
            raise ValueError(unknown("metric", name, list(METRICS)))
    return listed


def known_columns(cells: pd.DataFrame) -> set[str]:
    return set(cells.dropna(axis="columns", how="all"))


def quality(cells: pd.DataFrame) -> str:
    return "accuracy" if "accuracy" in known_columns(cells) else "loss"


def shown_metrics(cells: pd.DataFrame, chosen: Sequence[str]) -> list[str]:
    """Those of ``chosen`` that the cells have; by default the return, and accuracy or else loss."""
    known = known_columns(cells)
    return [name for name in chosen or ["return", quality(cells)] if name in known]
