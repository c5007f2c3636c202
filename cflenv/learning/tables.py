"""Labelled samples in a CSV table, as people and spreadsheets save one."""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from unicodedata import normalize

import numpy as np

from cflenv.common.names import unknown
from cflenv.learning.clients import split_evenly
from cflenv.learning.dataset import Dataset
from cflenv.traces.csv_cells import find_decimal_mark, is_blank, is_number, parse_cell
from cflenv.traces.errors import at_line, quote
from cflenv.traces.options import DecimalMark
from cflenv.traces.source import read_lines

SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
MAX_CATEGORIES = 100
_MAX_HEADER_LINE, _MAX_HEADER_CHARS = 50, 100_000

_USUAL_NAMES = {
    "label": ("label", "target", "class", "y"),
    "client": ("client", "client_id", "user", "user_id", "site", "site_id", "device", "device_id"),
    "split": ("split",),
}
# Row numbers would give the class away in a sorted table.
_ROW_NAMES = ("", "id", "index", "unnamed:_0")
_IS_TEST = {"train": False, "training": False, "test": True, "testing": True}

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Layout:
    """What a user has said about a file."""

    label_column: str | None = None
    client_column: str | None = None
    ignore_columns: Sequence[str] = ()
    decimal: DecimalMark | None = None
    test_share: float = 0.2


def read_table(path: Path, layout: Layout) -> Dataset:
    """A column of text becomes one feature of 0 or 1 for each of its values."""
    separator, rows = _rows(path, layout)
    (_, names), *body = rows
    if not body:
        raise ValueError("there is a header, and no rows")
    for line, cells in body:
        if len(cells) < len(names) or any(cells[len(names) :]):
            raise at_line(line, f"has {len(cells)} cells, but the header has {len(names)}")
    label = _column(names, "label", layout.label_column)
    if label is None:
        raise ValueError(f"set data.label_column to one of {quote(', '.join(names))}")
    client, split = _column(names, "client", layout.client_column), _column(names, "split", None)
    left_out = {
        label,
        client,
        split,
        *(_column(names, "ignored", n) for n in layout.ignore_columns),
    }
    features = [
        place
        for place, name in enumerate(names)
        if place not in left_out and _key(name) not in _ROW_NAMES
    ]
    if not features:
        raise ValueError("no column is left as a feature")
    try:
        numbers = ((line, [cells[place] for place in features]) for line, cells in body)
        mark = layout.decimal or find_decimal_mark(numbers, separator)
    except ValueError as error:
        raise ValueError(
            f'{str(error).partition(";")[0]}; set data.decimal to "." or ","'
        ) from None

    def column(place: int) -> _Column:
        return _Column(
            names[place], [cells[place] for _, cells in body], [n for n, _ in body], mark
        )

    samples = np.column_stack([column(place).features() for place in features])
    clients = None if client is None else column(client).names()
    is_test = None if split is None else column(split).is_test()
    return divided(samples, column(label).names(), clients, is_test, layout.test_share)


def has_client_column(path: Path, layout: Layout) -> bool:
    with closing(_rows(path, layout)[1]) as rows:  # type: ignore[type-var]
        return _column(next(rows)[1], "client", layout.client_column) is not None


def divided(
    samples: np.ndarray,
    labels: np.ndarray,
    clients: np.ndarray | None,
    is_test: np.ndarray | None,
    test_share: float,
) -> Dataset:
    """Unless ``is_test`` says which they are, each client and class gives its share for testing."""
    if is_test is None:
        groups = np.zeros(len(labels)) if clients is None else clients, labels
        is_test = split_evenly(
            [np.unique(each, return_inverse=True)[1] for each in groups], test_share
        )
    if is_test.all() or not is_test.any():
        raise ValueError(
            f"none of the {len(labels)} rows is for {'training' if is_test.any() else 'testing'}"
        )
    return Dataset(
        *(each[part] for part in (~is_test, is_test) for each in (samples, labels)),
        clients_train=None if clients is None else clients[~is_test],
        clients_test=None if clients is None else clients[is_test],
    )


@dataclass(frozen=True)
class _Column:
    name: str
    cells: list[str]
    lines: list[int]
    mark: DecimalMark

    def features(self) -> np.ndarray:
        if self.mark == ".":
            with suppress(ValueError):
                if np.isfinite(numbers := np.array(self.cells, float)).all():
                    return numbers
        filled = [text for text in self.cells if not is_blank(text)]
        if 2 * sum(map(is_number, filled)) >= len(filled):
            return self._numbers()
        categories, place = np.unique(np.strings.lower(self.cells), return_inverse=True)
        if len(categories) > MAX_CATEGORIES:
            raise ValueError(
                f"the column {quote(self.name)} holds {len(categories):,} different texts, past "
                f"the limit of {MAX_CATEGORIES}; add it to data.ignore_columns"
            )
        return place[:, None] == np.arange(len(categories))

    def names(self) -> np.ndarray:
        """As numbers if all are whole ones, so that 1 and 1.0 are one name."""
        for text, line in zip(self.cells, self.lines, strict=True):
            if not text:
                raise at_line(line, f"{quote(self.name)} is empty")
        if not all(is_number(text) or is_blank(text) for text in self.cells):
            self._refuse_near_twins()
            return np.array(self.cells)
        numbers = self._numbers()
        if len(fractions := np.flatnonzero(numbers % 1)):
            line, text = self.lines[fractions[0]], self.cells[fractions[0]]
            raise at_line(
                line, f"{quote(self.name)} is {quote(text)}, not a whole number or a name"
            )
        # A float would merge long ids.
        return numbers if np.abs(numbers).max() < 2**53 else np.array(self.cells)

    def is_test(self) -> np.ndarray:
        for text, line in zip(self.cells, self.lines, strict=True):
            if text.lower() not in _IS_TEST:
                raise at_line(line, f"{quote(self.name)} is {quote(text)}, not train or test")
        return np.array([_IS_TEST[text.lower()] for text in self.cells])

    def _refuse_near_twins(self) -> None:
        """A slip in typing would make a class or a client. Letters may be classes in both cases."""
        spellings: dict[str, str] = {}
        for text, line in zip(self.cells, self.lines, strict=True):
            usual = spellings.setdefault(_key(text).rstrip(".") if len(text) > 1 else text, text)
            if text != usual:
                raise at_line(
                    line, f"{quote(self.name)} is {quote(text)} here, and {quote(usual)} above"
                )

    def _numbers(self) -> np.ndarray:
        pairs = zip(self.cells, self.lines, strict=True)
        return np.array(
            [parse_cell(text, self.mark, quote(self.name), line) for text, line in pairs]
        )


def _rows(path: Path, layout: Layout) -> tuple[str, Iterator[Row]]:
    """The separator, and from the header on the rows that are not blank.

    The header is the first line that names the label, so a title may stand above it.
    """
    lines = read_lines(path)
    top = list(islice(lines, _MAX_HEADER_LINE))
    splits = [
        (skipped, each, next(csv.reader([text.strip()[:_MAX_HEADER_CHARS]], delimiter=each)))
        for skipped, text in enumerate(top)
        if text.strip()
        for each in ",;\t|"
    ]
    if not splits:
        raise ValueError("the file is empty")
    wanted = _wanted("label", layout.label_column)
    named = [each for each in splits if len(each[2]) > 1 and wanted & set(map(_key, each[2]))]
    skipped, separator, _ = max(named or splits, key=lambda each: (len(each[2]), -each[0]))

    def rows() -> Iterator[Row]:
        reader = csv.reader(
            chain(top[skipped:], lines), delimiter=separator, skipinitialspace=True, strict=True
        )
        try:
            for cells in reader:
                if any(stripped := [normalize("NFKC", each).strip() for each in cells]):
                    yield skipped + reader.line_num, stripped
        except csv.Error as error:
            raise at_line(skipped + reader.line_num, str(error)) from None

    return separator, rows()


def _column(names: list[str], role: str, given: str | None) -> int | None:
    found = [place for place, name in enumerate(names) if _key(name) in _wanted(role, given)]
    if given is not None and not found:
        raise ValueError(unknown(f"{role} column", given, names))
    if len(found) > 1:
        rivals = Counter(names[place] for place in found)
        advice = f"set data.{role}_column" if len(rivals) > 1 and given is None else "rename one"
        raise ValueError(f"{len(found)} columns could be the {role}: {', '.join(rivals)}; {advice}")
    return found[0] if found else None


def _wanted(role: str, given: str | None) -> set[str]:
    return set(_USUAL_NAMES[role]) if given is None else {_key(given)}


def _key(name: str) -> str:
    return "_".join(normalize("NFKC", name).lower().split())
