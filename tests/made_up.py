"""A benchmark's results from given returns, without playing."""

import numpy as np
import pandas as pd

from cflenv.experiments.benchmarking.results import Results
from cflenv.experiments.benchmarking.scores import with_scores
from cflenv.experiments.evaluation.marks import REFERENCES
from cflenv.experiments.evaluation.summary import summarize

_SAME = {
    **{"links": 1.0, "linked_rounds": 1.0, "fallback_rounds": 0.0},
    **{"overrides": "{}", "settings": "{}", "made_for": "made up"},
    **{"elapsed_s": 2.0, "spent_j": 4.0},
    **{"idle_network": False, "idle_rule": False},
}


def results_of(returns, grid_keys=()):
    """``returns[place][policy]`` is ``[runs, seeds]``, or None for a failure.

    A place is a scenario's name, or with ``grid_keys`` their values. Accuracy is a hundredth of
    the return, round 1 has half of both, and the policy ``peeks`` is centralized.
    """
    cells, rows = [], []
    for place, policies in returns.items():
        values = dict(zip(grid_keys, place, strict=True)) if grid_keys else {}
        variant = ", ".join(f"{key}={value}" for key, value in values.items()) or "default"
        for policy, runs in policies.items():
            cell = {"scenario": "s" if grid_keys else place, "variant": variant, **values}
            cells.append(cell := cell | {"policy": policy})
            marks = {"privileged": policy in REFERENCES, "centralized": policy == "peeks"}
            rows += [
                cell | {"run": run, "seed": seed, "return": each, "accuracy": each / 100} | marks
                for (run, seed), each in np.ndenumerate(
                    np.array([] if runs is None else runs, float)
                )
            ]
    episodes = pd.DataFrame(rows).assign(**_SAME)
    halves = {name: episodes[name] / 2 for name in ("return", "accuracy", "elapsed_s", "spent_j")}
    rounds = pd.concat([episodes.assign(round=1, **halves), episodes.assign(round=2)])
    labels = {cell["policy"]: cell["policy"] for cell in cells}
    summary, overall = with_scores(summarize(pd.DataFrame(cells), episodes), episodes, labels)
    return Results(summary, episodes, rounds, pd.DataFrame(), overall)
