"""Each policy's worst case over the attacks of a grid."""

import pandas as pd

from cflenv.experiments.evaluation.formats import Table
from cflenv.experiments.evaluation.marks import MARKS, in_words
from cflenv.experiments.evaluation.tables import grid_keys, varied_keys


def worst_case_tables(summary: pd.DataFrame) -> list[Table]:
    """One for each scenario, if the grid varies the attack."""
    attack_keys = [key for key in varied_keys(summary) if key.partition(".")[0] == "attack"]
    if not attack_keys:
        return []
    names = [*(key for key in grid_keys(summary) if key not in attack_keys), "policy"]
    found = []
    for scenario, cells in summary.groupby("scenario", sort=False):
        metric = "accuracy" if "accuracy" in cells and cells["accuracy"].notna().any() else "loss"
        if metric in cells:
            rows = [
                [*map(str, key), *_worst(alike, metric, attack_keys)]
                for key, alike in cells.groupby(names, sort=False)
            ]
            header = [*names, "marks", "worst attack", metric]
            found.append(Table(f"Worst case on {scenario}", header, rows, len(header) - 1))
    return found


def _worst(cells: pd.DataFrame, metric: str, attack_keys: list[str]) -> list[str]:
    """A failed cell may have been the worst, so it leaves no figure."""
    worst = cells.sort_values(
        metric, ascending=metric == "accuracy", na_position="first", kind="stable"
    ).iloc[0]
    figure = f"{worst[metric]:.3f}" if worst["num_seeds"] else "failed"
    return [in_words(worst.to_dict(), MARKS), ", ".join(worst[attack_keys]), figure]
