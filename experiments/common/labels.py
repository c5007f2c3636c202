"""The names under which policies and scenarios appear in results."""

from collections.abc import Iterable


def printable(name: object) -> str:
    r"""A name on one line, without the characters that steer a terminal.

    >>> print(printable("é\n\x1b[2J"))
    é\n\x1b[2J
    """
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(name))


def labelled[T](what: str, pairs: Iterable[tuple[object, T]]) -> dict[str, T]:
    """Things by their printable names, which must tell them apart."""
    named: dict[str, T] = {}
    for name, each in pairs:
        if (label := printable(name)) in named or not label.strip():
            raise ValueError(f"each {what} needs a name of its own, which {label!r} is not")
        named[label] = each
    return named
