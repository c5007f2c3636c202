"""Bytes and lines from a plain or gzipped file, within size limits."""

import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from cflenv.traces.errors import TraceError, at_line

CHUNK_BYTES = 1 << 20
MAX_LINE_BYTES = 16_000_000
_GZIP_MAGIC = b"\x1f\x8b"


def open_bytes(path: Path) -> BinaryIO:
    """Open the file, unpacking it if it is gzipped, whatever its name."""
    return cast(BinaryIO, gzip.open(path)) if _is_gzipped(path) else path.open("rb")


def check_size(path: Path, max_bytes: int) -> None:
    """Refuse a file that is too large or whose gzip stream is damaged, before parsing any of it."""
    size = _unpacked_size(path, max_bytes) if _is_gzipped(path) else path.stat().st_size
    if size > max_bytes:
        raise TraceError(f"holds more than {max_bytes:,} bytes; cut it or raise max_bytes")


def read_lines(path: Path) -> Iterator[str]:
    """The lines of a UTF-8 file, with their endings."""
    with io.TextIOWrapper(open_bytes(path), encoding="utf-8-sig") as text:
        line = 1
        try:
            while content := text.readline(MAX_LINE_BYTES):
                if len(content) == MAX_LINE_BYTES:
                    raise at_line(line, f"reaches the limit of {MAX_LINE_BYTES:,} characters")
                yield content
                line += 1
        except UnicodeDecodeError as error:
            # The decoder works a block ahead of the lines.
            line += error.object.count(b"\n", 0, error.start)
            raise at_line(line, "not UTF-8 text; save the file as UTF-8") from None


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_GZIP_MAGIC)) == _GZIP_MAGIC


def _unpacked_size(path: Path, max_bytes: int) -> int:
    # The size in a gzip trailer is modulo 4 GiB and covers one member, so only counting is safe.
    size = 0
    try:
        with gzip.open(path) as file:
            while size <= max_bytes and (chunk := file.read(CHUNK_BYTES)):
                size += len(chunk)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise TraceError(f"damaged gzip data: {error}") from None
    return size
