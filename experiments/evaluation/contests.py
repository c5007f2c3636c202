"""Which numbers of a table are the best of their column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cflenv.aggregation.averaging import Oracle
from cflenv.experiments.evaluation.formats import Best
from cflenv.experiments.evaluation.metrics import METRICS

_RULE = "aggregation.kind"


@dataclass(frozen=True)
class Contest:
    metrics: Mapping[int, str]  # of the numbers that take part, by their index
    within: Sequence[str]  # rows compete if they agree in these
    has_rules: bool = False  # whether aggregation rules compete, as well as policies

    @property
    def note(self) -> str:
        rivals = "rules and policies" if self.has_rules else "policies"
        place = f" for each {', '.join(self.within)}" if self.within else ""
        return (
            f"Bold: the best mean{place}, among the {rivals} that are not privileged like oracle."
        )

    def decide(self, entries: Sequence[dict[Any, Any]]) -> None:
        """Mark the best of the entries' ``numbers``. Those that print the same are tied."""
        groups: dict[tuple[Any, ...], list[list[str]]] = {}
        for entry in entries:
            if not (entry["privileged"] or (self.has_rules and entry.get(_RULE) == Oracle.kind)):
                key = tuple(entry[name] for name in ["centralized", *self.within])
                groups.setdefault(key, []).append(entry["numbers"])
        for rows in groups.values():
            for index, metric in self.metrics.items():
                rivals = [row for row in rows if row[index] not in ("", "failed")]
                means = [float(row[index].split()[0]) for row in rivals]
                best = (max if METRICS[metric].more_is_better else min)(means, default=None)
                for row, mean in zip(rivals, means, strict=True):
                    if mean == best and len(rivals) > 1:
                        row[index] = Best(row[index])
