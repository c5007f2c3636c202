"""A recording on disk: ``recording.json``, and a compressed ``.npz`` file per batch of episodes."""

import hashlib
import io
import json
import os
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any
from zipfile import BadZipFile

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from cflenv.common.files import check_format_version, write_atomically
from cflenv.common.names import unknown
from cflenv.common.settings import explain
from cflenv.envs.conversion import Arrays
from cflenv.experiments.common.output import as_json
from cflenv.scenario import Scenario

FORMAT_VERSION = 1
INDEX_NAME = "recording.json"
_BATCH_FILES = "episodes-????????????????.npz"


class RecordingError(ValueError):
    """A recording cannot be read."""


class Batch(BaseModel):
    seeds: Annotated[list[int], Field(min_length=1)]
    sha256: Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

    @property
    def file_name(self) -> str:
        """Named by its content, so that a new recording harms no file of the one it replaces."""
        return f"episodes-{self.sha256[:16]}.npz"


class Index(BaseModel):
    """What ``recording.json`` holds."""

    format_version: int
    policy: str
    scenario: dict[str, Any] | None  # None if it holds a data set or a module in memory
    evaluation: bool
    epsilon: float
    levels: dict[str, float]
    versions: dict[str, str]
    batches: Annotated[list[Batch], Field(min_length=1)]


@dataclass(frozen=True)
class Recorded:
    """Recorded episodes. Their arrays are read on demand; docs/other-libraries.md has the keys."""

    folder: Path
    about: Index

    @property
    def seeds(self) -> list[int]:
        return [seed for batch in self.about.batches for seed in batch.seeds]

    @property
    def scenario(self) -> Scenario:
        """As it was played, with a baseline's overrides."""
        if self.about.scenario is None:
            raise RecordingError(
                f"{self.folder} has no scenario, since that held a data set or a module in memory"
            )
        return Scenario.from_dict(self.about.scenario)

    def batches(self, keys: Iterable[str] | None = None) -> Iterator[Arrays]:
        """Arrays ``[episodes, ...]`` of one batch at a time; by default all of them."""
        if isinstance(keys, str):
            raise TypeError(f"keys must list the arrays, such as [{keys!r}]")
        wanted = None if keys is None else list(keys)
        for batch in self.about.batches:
            yield _read_batch(self.folder / batch.file_name, batch, wanted)

    def arrays(self, keys: Iterable[str] | None = None) -> Arrays:
        """All episodes at once, in the order of :attr:`seeds`."""
        batches = list(self.batches(keys))
        return {key: np.concatenate([each.pop(key) for each in batches]) for key in [*batches[0]]}


def load_recording(folder: str | os.PathLike[str]) -> Recorded:
    """Open what :func:`record` wrote. Nothing is unpickled, and files are checked when read."""
    folder = Path(folder)
    folder = folder.parent if folder.name == INDEX_NAME else folder
    if not (path := folder / INDEX_NAME).is_file():
        raise RecordingError(f"{folder} is not a finished recording: a folder with {INDEX_NAME}")
    try:
        fields = json.loads(path.read_bytes())
        if not isinstance(fields, dict):
            raise ValueError("it holds no table, so cflenv did not write it")
        check_format_version(fields.get("format_version"), FORMAT_VERSION)
        about = Index.model_validate(fields)
    except ValidationError as error:
        raise RecordingError(f"{path}: {explain(error)}") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise RecordingError(f"{path} is damaged: {error}") from None
    except ValueError as error:
        raise RecordingError(f"{path}: {error}") from None
    for batch in about.batches:
        if not (folder / batch.file_name).is_file():
            raise RecordingError(
                f"{folder / batch.file_name} is missing, but {INDEX_NAME} lists it"
            )
    return Recorded(folder, about)


@contextmanager
def tidied(folder: Path) -> Iterator[None]:
    """Afterwards, remove the batches of a recording that was replaced or was left unfinished."""
    kept = set(folder.glob(_BATCH_FILES))
    try:
        yield
    finally:
        with suppress(RecordingError):
            kept = {folder / batch.file_name for batch in load_recording(folder).about.batches}
        for path in set(folder.glob(_BATCH_FILES)) - kept:
            path.unlink()


def save_batch(folder: Path, seeds: list[int], arrays: dict[str, Any]) -> Batch:
    content = io.BytesIO()
    np.savez_compressed(content, seeds=np.array(seeds, np.uint64), **arrays)
    batch = Batch(seeds=seeds, sha256=hashlib.sha256(content.getbuffer()).hexdigest())
    write_atomically(folder / batch.file_name, content.getvalue())
    return batch


def save_index(folder: Path, about: Index) -> None:
    write_atomically(folder / INDEX_NAME, as_json(about.model_dump()))


def _read_batch(path: Path, batch: Batch, keys: list[str] | None) -> Arrays:
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != batch.sha256:
        raise RecordingError(f"{path} is damaged: its checksum is not the one in {INDEX_NAME}")
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as file:
            stored, seeds = file.files, file["seeds"].tolist()
            arrays = {key: file[key] for key in (stored if keys is None else keys) if key in stored}
    except (ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
        raise RecordingError(f"{path} is damaged: {error}") from None
    if seeds != batch.seeds:
        raise RecordingError(f"{path} holds other seeds than {INDEX_NAME} lists for it")
    if missing := [key for key in keys or () if key not in stored]:
        raise ValueError(unknown("array", missing[0], stored))
    return arrays
