"""A scenario under each combination of a grid's values."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from cflenv.common.settings import Part
from cflenv.experiments.common.labels import printable
from cflenv.experiments.exploitation.library import named_attacks
from cflenv.scenario import Scenario, ScenarioError, ScenarioLike, load_scenario

Grid = Mapping[str, Iterable[Any]]
MAX_VARIANTS = 10_000


@dataclass(frozen=True)
class Variant:
    name: str  # such as "attack.kind=alie, num_rounds=50"; "default" without a grid
    values: dict[str, str]
    scenario: Scenario


def variants(
    scenario: ScenarioLike, overrides: Mapping[str, Any] | None, grid: Grid | None
) -> list[Variant]:
    """The last key changes fastest. Overrides and values apply at once, so either may set a kind.

    >>> [each.name for each in variants("small", None, {"num_rounds": [5, 9]})]
    ['num_rounds=5', 'num_rounds=9']
    """
    base, overrides = load_scenario(scenario), dict(overrides or {})
    axes = {key: _axis(key, values) for key, values in (grid or {}).items()}
    if both := [key for key in axes if key in overrides]:
        raise ValueError(f"{both[0]} is both set and in the grid")
    if (count := math.prod(map(len, axes.values()))) > MAX_VARIANTS:
        raise ValueError(f"the grid has {count:,} variants, past the limit of {MAX_VARIANTS:,}")
    found = []
    for labels in product(*axes.values()):
        values = dict(zip(axes, labels, strict=True))
        name = ", ".join(f"{key}={label}" for key, label in values.items())
        chosen = {key: axes[key][label] for key, label in values.items()}
        try:
            found.append(Variant(name or "default", values, base.override(overrides | chosen)))
        except ScenarioError as error:
            raise ScenarioError(f"with {name}: {error}" if name else str(error)) from None
    return found


def _axis(key: str, values: Iterable[Any]) -> dict[str, Any]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise TypeError(f"the grid takes a list of values for {key}, got {values!r}")
    listed = list(values)
    if key == "attack" and listed and all(isinstance(value, str) for value in listed):
        return {printable(name): table for name, table in named_attacks(listed).items()}
    axis = {printable(_label(value)): value for value in listed}
    if not axis or len(axis) < len(listed):
        raise ValueError(f"the grid needs distinct values for {key}, at least one, got {listed}")
    return axis


def _label(value: Any) -> str:
    if isinstance(value, Part):
        value = {"kind": value.kind, **value.model_dump(exclude_defaults=True)}
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    return str(value)
