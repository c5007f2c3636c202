"""Telling a file's format from how it starts, or else from its suffix."""

import re
from pathlib import Path
from typing import get_args

from cflenv.traces.errors import TraceError
from cflenv.traces.options import Format
from cflenv.traces.source import CHUNK_BYTES, open_bytes

_XML_COMMENT = re.compile(rb"<!--.*?(?:-->|\Z)", re.DOTALL)
_XML_ROOT = re.compile(rb"[^\w<]*(?:<[?!][^<]*)*+<(?:\w+:)?(fcd-export|gpx)\b[^<>]*>\s*<")
_ROOTS: dict[bytes, Format] = {b"fcd-export": "fcd", b"gpx": "gpx"}
_NS2_STATEMENT = re.compile(rb"\W*(?:node_?\(\S+\)\s+set|ns_?\s+at\s|god_\s)")
_SUFFIXES: dict[str, Format] = {
    ".xml": "fcd",
    ".ns_movements": "ns2",
    ".tcl": "ns2",
    ".movements": "bonnmotion",
    ".gpx": "gpx",
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
}


def tell_format(path: Path) -> Format:
    """Only the root element or most lines count, never a word in a comment or a cell."""
    with open_bytes(path) as file:
        start = file.read(CHUNK_BYTES)
    if not start.strip():
        raise TraceError("is empty")
    if root := _XML_ROOT.match(_XML_COMMENT.sub(b"", start)):
        return _ROOTS[root[1]]
    statements = [text for line in start.splitlines() if (text := line.partition(b"#")[0].strip())]
    if 2 * sum(bool(_NS2_STATEMENT.match(text)) for text in statements) > len(statements):
        return "ns2"
    by_suffix = _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if by_suffix is None:
        raise TraceError(f"cannot tell the format; pass format= one of {get_args(Format)}")
    return by_suffix
