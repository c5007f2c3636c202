"""The error that the readers raise."""

_MAX_QUOTED_CHARS = 60


class TraceError(ValueError):
    """A trace file is malformed, ambiguous or too large, or an option does not fit it."""


def at_line(line: int, cause: str) -> TraceError:
    """An error that names its line. ``read_trace`` adds the file's name."""
    return TraceError(f"line {line}: {cause}")


def quote(text: str) -> str:
    """Text from a file, escaped and cut so that a message stays one short line."""
    return repr(text if len(text) <= _MAX_QUOTED_CHARS else text[:_MAX_QUOTED_CHARS] + "...")
