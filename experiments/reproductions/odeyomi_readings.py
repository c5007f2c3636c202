"""Odeyomi's ranking of the rules, under several readings of what the paper leaves open."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product

import pandas as pd

from cflenv.experiments.reproductions.odeyomi_panels import (
    ERRORS,
    PANELS,
    TOLERANCE,
    Panel,
    Run,
    faster,
)

SETUPS = [
    ("zero", 16, "all"),
    ("zero", 16, "neighbors"),
    ("zero", 4, "all"),
    ("positive", 16, "all"),
    ("centered", 16, "all"),
    ("negative", 16, "all"),
]
"""The start, the batch size, and whose values conventional screening averages."""


def rankings(play: Callable[[Panel], Run], setups: list[tuple[str, int, str]]) -> pd.DataFrame:
    """A row per setup, meaning of convergence, tolerance and figure."""
    rows = []
    for (start, batch_size, averaged), figure in product(setups, (2, 3, 4)):
        panels = [
            replace(panel, start=start, batch_size=batch_size)
            for panel in PANELS
            if panel.figure == figure
        ]
        if averaged == "neighbors":
            panels[0] = replace(panels[1], self_weight=0)
        runs = [play(panel) for panel in panels]
        for error, tolerance in product(ERRORS, (TOLERANCE, 2 * TOLERANCE)):
            conventional, modified, centerpoint = (run.rounds(error, tolerance) for run in runs)
            rows.append(
                {
                    "start": start,
                    "batch_size": batch_size,
                    "conventional_averages": averaged,
                    "error": error,
                    "tolerance": tolerance,
                    "figure": figure,
                    "conventional": conventional.mean(),
                    "modified": modified.mean(),
                    "centerpoint": centerpoint.mean(),
                    "modified_beats_conventional": faster(modified, conventional),
                    "centerpoint_beats_modified": faster(centerpoint, modified),
                    "seeds_in_order": ((centerpoint < modified) & (modified < conventional)).mean(),
                }
            )
    return pd.DataFrame(rows)
