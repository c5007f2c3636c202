"""Errors for names that are not known."""

from collections.abc import Iterable
from difflib import get_close_matches


def unknown(what: str, name: object, known: Iterable[str]) -> str:
    """One line that rejects ``name`` and suggests the nearest known one.

    >>> unknown("preset", "smal", ["paper", "small"])
    "unknown preset 'smal'; did you mean 'small'?"
    """
    choices = sorted(known)
    close = get_close_matches(str(name).lower(), choices, n=1)
    hint = f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(choices)}"
    return f"unknown {what} {name!r}; {hint}"


def is_ours(kind: type) -> bool:
    return kind.__module__.partition(".")[0] == "cflenv"
