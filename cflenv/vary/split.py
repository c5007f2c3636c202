"""What training or evaluation can draw, and the draw of one episode."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Protocol, Self

from cflenv.common.randomness import generator
from cflenv.common.settings import Settings
from cflenv.network.population import NUM_BYZANTINE, Network
from cflenv.vary.table import Entries, Vary
from cflenv.vary.values import Range

MAX_CASES = 256


class Varying(Protocol):
    """A scenario, as far as drawing from it goes."""

    @property
    def vary(self) -> Vary: ...

    @property
    def network(self) -> Network: ...

    def fixed(self, values: Mapping[str, Any], folder: Path = ...) -> Self: ...

    def interface(self) -> dict[str, Any]: ...

    def check_playable(self) -> None: ...


@dataclass(frozen=True)
class Case[S: Varying]:
    """Episodes that one simulation can play side by side."""

    scenario: S  # nothing varies in it, and it has a row for the most attackers of any episode
    own_keys: tuple[str, ...]  # each network has its own value; the scenario has a middling one


@dataclass(frozen=True)
class Episode[S: Varying]:
    drawn: dict[str, Any]
    scenario: S  # with the drawn values
    case: int


class Split[S: Varying]:
    """The episodes of training, or those of evaluation."""

    def __init__(self, scenario: S, evaluation: bool) -> None:
        self._is_list = bool(scenario.vary.scenarios)
        self.grids = [
            Grid(each, each.vary.entries(evaluation))
            for each in scenario.vary.scenarios or [scenario]
        ]
        check_size(sum(len(grid.combinations) for grid in self.grids), ["the scenarios"])
        self.cases: list[Case[S]] = []
        self._first_cases = []
        for grid in self.grids:
            self._first_cases.append(len(self.cases))
            self.cases += grid.cases(scenario.network.num_byzantine)

    def draw(self, key: int) -> Episode[S]:
        """Each setting has a stream of its own, so that no other entry moves its draws."""
        index = int(_quantile(key, "scenario") * len(self.grids)) if self._is_list else 0
        grid = self.grids[index]
        values = {name: each.at(_quantile(key, name)) for name, each in grid.entries.items()}
        combination = grid.combinations.index({name: values[name] for name in grid.shared_keys})
        drawn = {"scenario": index, **values} if self._is_list else values
        return Episode(drawn, grid.at(values), self._first_cases[index] + combination)


class Grid[S: Varying]:
    """One scenario's entries. Networks play together if they agree on the ``shared_keys``."""

    def __init__(self, scenario: S, entries: Entries, folder: Path = Path()) -> None:
        self.scenario, self.entries, self.folder = scenario, entries, folder
        self._middle = {key: values.at(0.5) for key, values in entries.items()}
        choosing_kinds = [key for key in entries if key.partition(".")[2] in ("", "kind")]
        kinds = [self.at(each) for each in self._combinations(choosing_kinds)]
        self.own_keys = [
            key
            for key, values in entries.items()
            if None not in values.listed and all(key in per_network_keys(each) for each in kinds)
        ]
        self.shared_keys = [key for key in entries if key not in self.own_keys]
        for key in self.shared_keys:
            if isinstance(entries[key], Range):
                able = set.intersection(*map(per_network_keys, kinds))
                raise ValueError(
                    f"vary.{key} takes a list and no range; here ranges are for "
                    f"{', '.join(sorted(able))}"
                )
        self.combinations = self._combinations(self.shared_keys)

    def at(self, values: Mapping[str, Any]) -> S:
        """The scenario with these values, and middling ones for the other entries."""
        return fixed(self.scenario, self._middle | dict(values), self.folder)

    def cases(self, most_byzantine: int) -> Iterator[Case[S]]:
        is_short = self.scenario.network.num_byzantine < most_byzantine
        own_keys = tuple(dict.fromkeys([*self.own_keys, *[NUM_BYZANTINE] * is_short]))
        rows = {NUM_BYZANTINE: most_byzantine} if NUM_BYZANTINE in own_keys else {}
        return (Case(self.at(each | rows), own_keys) for each in self.combinations)

    def _combinations(self, keys: list[str]) -> list[dict[str, Any]]:
        lists = [distinct(self.entries[key].listed) for key in keys]
        check_size(math.prod(map(len, lists)), keys)
        return [dict(zip(keys, each, strict=True)) for each in product(*lists)]


def fixed[S: Varying](scenario: S, values: Mapping[str, Any], folder: Path) -> S:
    try:
        return scenario.fixed(values, folder)
    except ValueError as error:
        raise ValueError(f"vary: {error} (in an episode with {in_words(values)})") from None


def per_network_keys(scenario: Any) -> set[str]:
    return {key for _, part in scenario if isinstance(part, Settings) for key in part.per_network}


def check_size(num_cases: int, causes: list[str]) -> None:
    if num_cases > MAX_CASES:
        raise ValueError(
            f"vary: {', '.join(causes)} make {num_cases:,} combinations that each need a "
            f"simulation of their own, and the limit is {MAX_CASES}"
        )


def distinct(values: Iterable[Any]) -> list[Any]:
    found: list[Any] = []
    for value in values:
        if value not in found:
            found.append(value)
    return found


def in_words(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{key} = {json.dumps(value, default=str)}" for key, value in values.items())


def _quantile(key: int, name: str) -> float:
    return generator(key, f"vary {name}").random()
