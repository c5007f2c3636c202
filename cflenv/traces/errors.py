"""The error that the readers raise."""

_MAX_QUOTED_CHARS = 60


class TraceError(ValueError):
    """A trace file is malformed, ambiguous or too large, or an option does not fit it."""


def at_line(line: int, cause: str) -> TraceError:
    """An error that names its line. ``read_trace`` adds the file's name."""
    return TraceError(f"line {line}: {cause}")


def on_lines(first_line: int, count: int, cause: str) -> str:
    """A report of samples that were left out for one cause."""
    more = f", like {count - 1:,} more" if count > 1 else ""
    return f"line {first_line}: {cause}; it is left out{more}"


def quote(text: str) -> str:
    """Text from a file, escaped and cut so that a message stays one short line."""
    return repr(text if len(text) <= _MAX_QUOTED_CHARS else text[:_MAX_QUOTED_CHARS] + "...")
