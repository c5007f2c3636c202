"""The ``[vary]`` table: how it is read and written, and what overrides do to it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from cflenv.common.settings import Part
from cflenv.vary.values import MAX_CHOICES, Choices, Range, Values, read_values

HELD_OUT, SCENARIOS = "held_out", "scenarios"

Entries = dict[str, Values]


@dataclass(frozen=True)
class Vary:
    """Keys such as ``"attack.kind"`` with what they draw, or else scenarios to draw one of."""

    training: Entries = field(default_factory=dict)
    held_out: Entries = field(default_factory=dict)  # evaluation draws these in their place
    scenarios: tuple[Any, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.training or self.held_out or self.scenarios)

    def __hash__(self) -> int:
        return hash((frozenset(self.training), frozenset(self.held_out), self.scenarios))

    def entries(self, evaluation: bool) -> Entries:
        return dict(
            sorted((self.training | self.held_out if evaluation else self.training).items())
        )

    def written(self) -> dict[str, Any]:
        training, held_out = (
            {key: values.written() for key, values in entries.items()}
            for entries in (self.training, self.held_out)
        )
        return training | ({HELD_OUT: held_out} if held_out else {})

    def changed(self, key: str, given: Any) -> Vary:
        """With ``given`` at ``key``, which starts with ``vary``. An empty table removes."""
        if key == "vary" and isinstance(given, Vary):
            return given
        vary = self
        for path, value in _leaves(_words(key)[1:], given):
            try:
                vary = vary._with(path, value)
            except ValueError as error:
                raise ValueError(f"{'.'.join(['vary', *path])}: {error}") from None
        return vary

    def pinned(self, key: str, value: Any, old_part: object) -> Vary:
        """Without what would overrule the override of ``key``."""
        if not self:
            return self
        section, _, name = key.partition(".")
        if not name and not isinstance(value, Mapping):
            return self._without(lambda varied: varied.partition(".")[0] == section)
        given = {name: value} if name else value
        gone = set(given)
        if isinstance(old_part, Part) and (kind := old_part.kinds.get(str(given.get("kind")))):
            # The settings that only other kinds have go, as they do outside the table.
            known = {each for other in old_part.kinds.values() for each in other.model_fields}
            gone |= known - set(kind.model_fields)
        return self._without({f"{section}.{each}" for each in gone}.__contains__)

    def _without(self, is_set: Callable[[str], bool]) -> Vary:
        """With nothing left that would draw a key that ``is_set``."""
        training, held_out = (
            {key: left for key, values in entries.items() if (left := _rest(key, values, is_set))}
            for entries in (self.training, self.held_out)
        )
        for key, values in list(held_out.items()):
            # Tables that differed only in what is now set leave nothing to hold out.
            if values != self.held_out[key] and key in training:
                unseen = [each for each in values.listed if each not in training[key].listed]
                held_out[key] = Choices(unseen)
        held_out = {key: values for key, values in held_out.items() if values.listed}
        return replace(self, training=training, held_out=held_out)

    def _with(self, path: list[str], given: Any) -> Vary:
        if not path:
            if not _is_removal(given):
                raise ValueError(f"expected a table of keys with lists or ranges, got {given!r}")
            return Vary()
        if path == [SCENARIOS]:
            return replace(self, scenarios=() if _is_removal(given) else _listed_scenarios(given))
        if path[0] != HELD_OUT:
            return replace(self, training=_with_entry(self.training, path, given))
        if path[1:2] == [SCENARIOS]:
            raise ValueError("only keys can be held out; to test on another scenario, name it")
        return replace(self, held_out=_with_entry(self.held_out, path[1:], given))


def _is_removal(given: Any) -> bool:
    return given is None or (isinstance(given, Mapping) and not given)


def replaces_scenarios(key: str, given: Any) -> bool:
    """Whether an override is about a list of scenarios itself, and not about those in it."""
    section, *rest = _words(key)
    return section == "vary" and any(path in ([], [SCENARIOS]) for path, _ in _leaves(rest, given))


def _words(key: object) -> list[str]:
    # A key may come with the quotes that it has in a file.
    return str(key).replace('"', "").replace("'", "").split(".")


def _leaves(path: list[str], given: Any) -> Iterator[tuple[list[str], Any]]:
    """TOML makes nested tables of a key without quotes. Below a key, a table is its range."""
    depth = len(path) - (path[:1] == [HELD_OUT])
    is_table = isinstance(given, Mapping) and bool(given)
    if is_table and depth < 2 and not (depth and set(given) <= set(Range.model_fields)):
        for name, item in given.items():
            yield from _leaves([*path, *_words(name)], item)
    else:
        yield path, given


def _with_entry(entries: Entries, path: list[str], given: Any) -> Entries:
    if _is_removal(given):
        return {key: each for key, each in entries.items() if _words(key)[: len(path)] != path}
    if not path:
        raise ValueError(f"expected a table of keys with lists or ranges, got {given!r}")
    key = ".".join(path[:2])
    if len(path) > 2:
        given = {".".join(path[2:]): given}
    old = entries.get(key)
    if isinstance(given, Mapping) and isinstance(old, Range) and not {"low", "high"} <= set(given):
        given = {**old.written(), **given}
    return entries | {key: read_values(given)}


def _listed_scenarios(given: Any) -> tuple[Any, ...]:
    if not isinstance(given, list | tuple):
        raise ValueError(f"expected a list of tables, got {given!r}")
    if not 1 <= len(given) <= MAX_CHOICES:
        raise ValueError(f"expected 1 to {MAX_CHOICES} scenarios, got {len(given)}")
    return tuple(given)


def _rest(key: str, values: Values, is_set: Callable[[str], bool]) -> Values | None:
    """A table whose kind is set goes altogether, since its other settings were that kind's."""
    if "." in key:
        return None if is_set(key) else values
    if not all(isinstance(each, Mapping) for each in values.listed):
        return values
    if is_set(f"{key}.kind") and any("kind" in table for table in values.listed):
        return None
    tables = [
        {name: item for name, item in table.items() if not is_set(f"{key}.{name}")}
        for table in values.listed
    ]
    return Choices(tables) if any(tables) else None
