"""Stored files: writing them so that a kill or a full disk loses nothing, and reading them back."""

import os
from collections.abc import Mapping
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Replace ``path`` with ``content`` as a whole, or leave it as it was."""
    write_together({path: content})


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Replace no file until all of them are on the disk."""
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.partial") for path in contents}
    try:
        for path, draft in drafts.items():
            with draft.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        # The error names the draft, or on a full disk no file at all.
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for draft in filter(Path.exists, drafts.values()):
            draft.unlink()


def read_limited(path: Path, max_bytes: int) -> bytes:
    check_size(path.stat().st_size, max_bytes)
    return path.read_bytes()


def check_size(num_bytes: int, max_bytes: int) -> None:
    if num_bytes > max_bytes:
        raise ValueError(f"holds {num_bytes:,} bytes, past the limit of {max_bytes:,}")


def check_format_version(found: object, known: int) -> None:
    if type(found) is not int:
        raise ValueError(f"format_version must be a whole number, got {found!r}")
    if found != known:
        raise ValueError(
            f"format_version is {found}, but this cflenv reads {known}; "
            "a newer format needs a newer cflenv"
        )
