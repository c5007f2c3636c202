"""Making sure, when a scenario is loaded, that every episode that it can draw is possible."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path
from typing import Any

from cflenv.network.population import NUM_BYZANTINE
from cflenv.vary.split import Grid, Split, Varying, distinct, fixed, in_words
from cflenv.vary.table import Entries, Vary
from cflenv.vary.values import Choices, Range, Values, WholeRange


def settled[S: Varying](base: S, vary: Vary, folder: Path) -> tuple[S, Vary]:
    """``base`` with rows for the most attackers, and ``vary`` with its paths and types known."""
    if NUM_BYZANTINE in vary.held_out and NUM_BYZANTINE not in vary.training:
        usual = Choices([base.network.num_byzantine])
        vary = replace(vary, training=vary.training | {NUM_BYZANTINE: usual})
    training, evaluation = (_grid(base, vary.entries(each), folder) for each in (False, True))
    if NUM_BYZANTINE in vary.training:
        grids = training, evaluation
        most = max(count for grid in grids for count in _meant(grid, NUM_BYZANTINE))
        base = base.fixed({NUM_BYZANTINE: most})
    return base, Vary(training.entries, {key: evaluation.entries[key] for key in vary.held_out})


def check_episodes(scenario: Varying) -> None:
    training, evaluation = Split(scenario, False), Split(scenario, True)
    # What one scenario of a list holds out, no other may train on.
    for seen, unseen in product(training.grids, evaluation.grids):
        for key in unseen.scenario.vary.held_out:
            _check_held_out(key, seen, unseen)
    for split in (training, evaluation):
        for grid in split.grids:
            for values in _extremes(grid):
                _check_playable(grid.at(values), scenario.network.num_byzantine, values)
        for case in split.cases:
            _check_interface(scenario, case.scenario)


def _grid[S: Varying](base: S, entries: Entries, folder: Path) -> Grid[S]:
    _check_each_key_is_drawn_once(entries)
    if "name" in entries:
        raise ValueError("vary.name: a name is only a label, and cannot vary")
    lowest = fixed(base, {key: values.at(0) for key, values in entries.items()}, folder)
    grid = Grid(base, {key: _typed(each, lowest, key) for key, each in entries.items()}, folder)
    return Grid(base, {key: _located(grid, key) for key in entries}, folder)


def _check_each_key_is_drawn_once(entries: Entries) -> None:
    for section, values in entries.items():
        if "." in section:
            continue
        tables = (each for each in values.listed if isinstance(each, Mapping))
        for key in (f"{section}.{name}" for table in tables for name in table):
            if key in entries:
                raise ValueError(
                    f"vary: {key} is drawn both by itself and in the tables of {section}; "
                    "write it one way, in held_out too"
                )
            if key == NUM_BYZANTINE:
                raise ValueError(f"vary.{section}: give {key} an entry of its own")


def _typed(values: Values, example: Varying, key: str) -> Values:
    if not isinstance(values, Range):
        return values
    return (WholeRange if isinstance(_setting(example, key), int) else Range)(**dict(values))


def _located(grid: Grid[Any], key: str) -> Values:
    """A relative path starts from the scenario's file, which is known only while it is read."""

    def located(given: Any, meant: Any) -> Any:
        if isinstance(given, Mapping):
            return {name: located(item, getattr(meant, name, item)) for name, item in given.items()}
        is_path = isinstance(given, str | os.PathLike) and isinstance(meant, str | Path)
        return str(meant) if is_path else given

    values = grid.entries[key]
    if isinstance(values, Range):
        return values
    return Choices(list(map(located, values.listed, _meant(grid, key), strict=True)))


def _meant(grid: Grid[Any], key: str) -> list[Any]:
    """The listed values, as a scenario holds them."""
    return [_setting(grid.at({key: each}), key) for each in grid.entries[key].listed]


def _setting(scenario: Any, key: str) -> Any:
    section, _, name = key.partition(".")
    part = getattr(scenario, section)
    return getattr(part, name, None) if name else part


def _check_held_out(key: str, training: Grid[Any], evaluation: Grid[Any]) -> None:
    seen, unseen = training.entries.get(key), evaluation.entries[key]
    if seen is None:
        trained_on = [_setting(training.at(each), key) for each in training.combinations]
    else:
        trained_on = _meant(training, key)
    held = _meant(evaluation, key)
    if isinstance(seen, Range) and isinstance(unseen, Range):
        overlaps = seen.overlaps(unseen)
    elif isinstance(seen, Range):
        overlaps = _any_within(held, seen)
    elif isinstance(unseen, Range):
        overlaps = _any_within(trained_on, unseen)
    else:
        overlaps = any(each in trained_on for each in held)
    if overlaps:
        usual = distinct(trained_on) if seen is None else seen.written()
        raise ValueError(
            f"vary.held_out: {in_words({key: unseen.written()})} overlaps what training plays, "
            f"{in_words({key: usual})}"
        )


def _any_within(values: list[Any], ends: Range) -> bool:
    return any(each is not None and ends.low <= each <= ends.high for each in values)


def _extremes(grid: Grid[Any]) -> Iterator[dict[str, Any]]:
    """Each combination, at the corners of each section's numbers: no limit spans two sections."""
    ends = {key: (min(meant := _meant(grid, key)), max(meant)) for key in grid.own_keys}
    corners: list[dict[str, Any]] = [{}]
    for _, in_section in groupby(ends, lambda key: key.partition(".")[0]):
        keys = list(in_section)
        combinations = product(*(ends[key] for key in keys))
        corners += [dict(zip(keys, each, strict=True)) for each in combinations]
    return (shared | corner for shared in grid.combinations for corner in corners)


def _check_playable(episode: Any, most_byzantine: int, values: dict[str, Any]) -> None:
    try:
        if episode.network.num_byzantine < most_byzantine:
            if not episode.links.ignores_absent:
                raise ValueError(
                    f"links.kind = {episode.links.kind!r} would keep places for absent attackers, "
                    f"so {NUM_BYZANTINE} cannot differ between episodes"
                )
            episode = episode.fixed({NUM_BYZANTINE: most_byzantine})
        episode.check_playable()
    except ValueError as error:
        cause = f" (in an episode with {in_words(values)})" if values else ""
        raise ValueError(f"vary: {error}{cause}") from None


def _check_interface(scenario: Varying, episode: Varying) -> None:
    theirs = episode.interface()
    for name, ours in scenario.interface().items():
        if ours != theirs[name]:
            raise ValueError(
                "vary: all episodes need the same spaces, agents and rounds, but "
                f"{name} is {ours} in one and {theirs[name]} in another"
            )
