"""Saving results, so that a kill loses nothing and no run overwrites another."""

import io
import json
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from cflenv.common.files import write_atomically

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_LOCK_NAME = ".lock"
_LIBRARIES = ("cflenv", "gymnasium", "numpy", "stable-baselines3", "torch", "torch-geometric")


def fresh_folder(name: str) -> Path:
    """Create ``runs/<name>``, or if that is taken ``runs/<name>-2`` and so on."""
    return _numbered_folder(Path("runs", name))


def _numbered_folder(first: Path) -> Path:
    first.parent.mkdir(parents=True, exist_ok=True)
    for number in count(1):
        folder = first if number == 1 else first.with_name(f"{first.name}-{number}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


@contextmanager
def destination(out: Path | None, name: str) -> Iterator[Path]:
    """``out``, or else a fresh folder, which a mistyped command does not leave behind."""
    folder = out or fresh_folder(name)
    try:
        yield folder
    finally:
        if out is None and all(map(_is_mark, folder.iterdir())):
            shutil.rmtree(folder)


def _is_mark(file: Path) -> bool:
    """Whether it only says who uses the folder, as the lock does."""
    return file.name == _LOCK_NAME or (
        file.name.startswith(".") and file.is_file() and not file.stat().st_size
    )


@contextmanager
def claim(folder: Path, *, reuse: bool = False) -> Iterator[Path]:
    """Hold ``folder`` against other runs. Unless ``reuse``, it must hold no results yet."""
    if folder.is_file():
        raise NotADirectoryError(f"{folder} is a file, but --out takes a folder")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK_NAME, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise FileExistsError(f"another run is writing to {folder}") from None
    try:
        if not reuse and any(not file.name.startswith(".") for file in folder.iterdir()):
            raise taken(f"{folder} is not empty")
        yield folder
    finally:
        lock.release()


def taken(reason: str) -> FileExistsError:
    """The error for results that are in the way."""
    return FileExistsError(f"{reason}; choose another --out, or add --overwrite")


def set_aside(folder: Path, names: Iterable[str]) -> None:
    """Move those of the files that exist into a new folder: ``earlier``, ``earlier-2``, ..."""
    if found := [name for name in names if (folder / name).exists()]:
        earlier = _numbered_folder(folder / "earlier")
        for name in found:
            (earlier / name).parent.mkdir(exist_ok=True)
            (folder / name).rename(earlier / name)
        logging.getLogger("cflenv").warning("The earlier results are now in %s.", earlier)


def versions() -> dict[str, str]:
    return {name: version(name) for name in _LIBRARIES}


def as_json(content: Any) -> bytes:
    return (json.dumps(content, indent=2) + "\n").encode()


def save_json(content: Any, path: Path) -> None:
    write_atomically(path, as_json(content))


def save_table(table: pd.DataFrame, path: Path) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    inert = table.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
    write_atomically(path, inert.to_csv(index=False).encode())


def save_figure(figure: Figure, path: Path, dpi: int = 110) -> None:
    """Write a figure that was made with ``matplotlib.figure.Figure``, which needs no display."""
    from matplotlib import rc_context

    image, kind = io.BytesIO(), path.suffix.lstrip(".")
    # Publishers refuse Type 3 fonts, and a date would make the same figure another file.
    metadata = {"CreationDate": None} if kind == "pdf" else None
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(image, format=kind, dpi=dpi, metadata=metadata)
    write_atomically(path, image.getvalue())
