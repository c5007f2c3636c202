"""A table as text, Markdown and LaTeX. In each, a name is only ever text."""

import re
import shutil
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace

from rich.cells import cell_len

_PAGE_CHARACTERS = 140  # a wider table would have to shrink past reading
_PAGE_ROWS = 32  # a float does not break across pages
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # In braces, these start no ligature, and no optional argument of the line before.
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "-": "-{}",
}


class Best(str):
    """A cell whose first number LaTeX sets in bold."""


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    num_names: int  # the columns that hold names come first, and numbers follow
    num_apart: int = 0  # the last rows, which are not ranked with the others
    notes: Sequence[str] = ()
    bold_note: str = ""  # says what the cells that are ``Best`` are the best of

    def parted(self, lines: list[str], rule: str) -> list[str]:
        """The rows' lines, with a rule above those that stand apart."""
        if not 0 < self.num_apart < len(lines):
            return lines
        return [*lines[: -self.num_apart], rule, *lines[-self.num_apart :]]


def terminal_width() -> int | None:
    """A pipe has no width to fit."""
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def as_text(table: Table, width: int | None = None) -> str:
    """Columns that do not fit in ``width`` go on below, with the names repeated."""
    cells = _padded([table.header, *table.rows], table.num_names)
    parts = []
    for block in _blocks(table, width):
        header, *rows = ("  ".join(row[each] for each in block).rstrip() for row in cells)
        rule = "-" * cell_len(header)
        parts.append("\n".join([header, rule, *table.parted(rows, rule)]))
    return "\n".join([table.title, "\n\n".join(parts), *table.notes]) + "\n"


def as_markdown(table: Table) -> str:
    def line(names: Sequence[str], numbers: Sequence[str] = ()) -> str:
        return f"| {' | '.join([*map(_markdown, names), *numbers])} |"

    rule = [":--" if column < table.num_names else "--:" for column in range(len(table.header))]
    rows = [line(row[: table.num_names], row[table.num_names :]) for row in table.rows]
    lines = [line(table.header), line([], rule), *table.parted(rows, line([""] * len(rule)))]
    parts = [f"### {_markdown(table.title)}", "\n".join(lines), *map(_markdown, table.notes)]
    return "\n\n".join(parts) + "\n"


def as_latex(table: Table) -> str:
    """Floats that wrap and shrink to fit the page. They need ``booktabs`` and ``graphicx``."""
    has_bold = any(isinstance(text, Best) for row in table.rows for text in row)
    notes = [table.bold_note] * has_bold + list(table.notes)
    blocks = _blocks(table, _PAGE_CHARACTERS)
    size, floats = max(_PAGE_ROWS // len(blocks), 1), []
    for start in range(0, len(table.rows), size):
        num_later = max(len(table.rows) - start - size, 0)
        page = replace(
            table,
            title=f"{table.title} (continued)" if start else table.title,
            rows=table.rows[start : start + size],
            num_apart=max(table.num_apart - num_later, 0),
            notes=() if num_later else notes,
        )
        floats.append(_float(page, blocks))
    return "\n".join(floats)


def _float(table: Table, blocks: list[list[int]]) -> str:
    lines = [
        r"\begin{table*}",
        r"\centering\small",
        rf"\caption{{{_latex(table.title)}}}\smallskip",
        *(_tabular(table, block) for block in blocks),
        *(rf"{{\raggedright\footnotesize {_latex(note)}\par}}" for note in table.notes),
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _tabular(table: Table, columns: list[int]) -> str:
    def line(row: list[str], num_texts: int) -> str:
        cells = ((_latex if each < num_texts else _latex_number)(row[each]) for each in columns)
        return " & ".join(cells) + r" \\"

    alignment = "l" * table.num_names + "r" * (len(columns) - table.num_names)
    lines = [
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\toprule",
        line(table.header, len(table.header)),
        r"\midrule",
        *table.parted([line(row, table.num_names) for row in table.rows], r"\midrule"),
        r"\bottomrule",
        r"\end{tabular}}\par\medskip",
    ]
    return "\n".join(lines)


def _blocks(table: Table, width: int | None) -> list[list[int]]:
    """The columns in groups that fit in ``width`` characters, each beginning with the names."""
    header, *_ = _padded([table.header, *table.rows], table.num_names)
    names = list(range(table.num_names))
    blocks = [names.copy()]
    for column in range(table.num_names, len(table.header)):
        needed = cell_len("  ".join(header[each] for each in [*blocks[-1], column]))
        if width and needed > width and blocks[-1] != names:
            blocks.append(names.copy())
        blocks[-1].append(column)
    return blocks


def _padded(rows: list[list[str]], num_names: int) -> list[list[str]]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(text: str, column: int) -> str:
        space = " " * (widths[column] - cell_len(text))
        return text + space if column < num_names else space + text

    return [[pad(text, column) for column, text in enumerate(row)] for row in rows]


def _markdown(text: str) -> str:
    # An underscore inside a word means nothing, and brackets are a link only before "(" or "[".
    special = r"[\\`*<>|~&#$@!]|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[]|:(?=//|\w+:)|(?<=www)\."
    return re.sub(special, r"\\\g<0>", text)


def _latex(text: str) -> str:
    """pdfLaTeX stops at a letter that it has no glyph for, so those are spelled as code points."""

    def plain(character: str) -> str:
        # ASCII, and Latin-1's letters with accents.
        has_glyph = character < "\u0100" and unicodedata.normalize("NFD", character)[0].isascii()
        return character if has_glyph else f"<U+{ord(character):04X}>"

    return "".join(_LATEX.get(each, each) for each in "".join(map(plain, text)))


def _latex_number(text: str) -> str:
    signed = re.sub(r"(?<!e)[+-]", r"$\g<0>$", text)
    first, space, rest = signed.partition(" ")
    return rf"\textbf{{\boldmath {first}}}{space}{rest}" if isinstance(text, Best) else signed
