"""Everything that can be chosen by name, with a line on each."""

from typing import Any

from cflenv.common.settings import Part
from cflenv.experiments import reproductions
from cflenv.policies import Baseline
from cflenv.scenario import Scenario, presets


def catalog() -> dict[str, dict[str, str]]:
    parts = {name: part for name, part in Scenario() if isinstance(part, Part)}
    return {
        "presets": presets(),
        "baselines": _summaries(Baseline.kinds),
        "reproductions": reproductions.STUDIES,
        **{f"{name}.kind": _summaries(part.kinds) for name, part in parts.items()},
    }


def summary(kind: type[Any]) -> str:
    """The first paragraph of a class's docstring."""
    return " ".join((kind.__doc__ or "").partition("\n\n")[0].replace("``", "`").split())


def _summaries(kinds: dict[str, type[Any]]) -> dict[str, str]:
    return {name: summary(kinds[name]) for name in sorted(kinds)}
