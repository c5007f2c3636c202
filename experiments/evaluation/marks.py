"""What a reader must know before comparing a row of results with the others."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from cflenv.policies.baselines import Baseline
from cflenv.policies.baselines.simple import NoLinks
from cflenv.policies.baselines.trust import Oracle

# The shares of rounds in which a device's count was above 0.
ROUND_SHARES = {"linked_rounds": "links", "fallback_rounds": "fallbacks"}
_FEWEST_LINKS = 0.1
# The privileged baselines. The first of them that plays is the top of the normalized score.
REFERENCES = ("planner", "oracle")

# The columns, with their legends.
OF_POLICIES = {
    "privileged": "it knows what no device could, and is a reference without a rank",
    "centralized": "its action for one device depends on other devices' rows; ranked apart",
}
OF_EPISODES = {
    "idle_network": f"under {_FEWEST_LINKS} links per device and round: devices learned alone",
    "idle_rule": "in most rounds with messages, the aggregation rule had too few and fell back",
}
MARKS = OF_POLICIES | OF_EPISODES


def is_privileged(baseline: Baseline | None) -> bool:
    return isinstance(baseline, Oracle) or (baseline is not None and baseline.kind in REFERENCES)


def idle_marks(means: pd.DataFrame | pd.Series, baseline: Baseline | None = None) -> dict[str, Any]:
    return {
        "idle_network": (means["links"] < _FEWEST_LINKS) & (not isinstance(baseline, NoLinks)),
        "idle_rule": means["fallback_rounds"] > means["linked_rounds"] / 2,
    }


def in_words(row: Mapping[Any, Any], marks: Iterable[str]) -> str:
    """
    >>> in_words({"centralized": True, "privileged": False, "idle_rule": True}, MARKS)
    'centralized, idle rule'
    """
    return ", ".join(mark.replace("_", " ") for mark in marks if row.get(mark))


def marked(text: str, row: Mapping[Any, Any], marks: Iterable[str]) -> str:
    return f"{text} ({words})" if (words := in_words(row, marks)) else text
