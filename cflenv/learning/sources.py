"""Labelled samples, read from where a scenario says they are."""

import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path, PurePosixPath
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cflenv.common.files import check_size
from cflenv.common.names import unknown
from cflenv.learning.dataset import Dataset
from cflenv.learning.downloads import DOWNLOADS, fetch
from cflenv.learning.idx import GZIP_DAMAGE, four_files, read_idx, set_of
from cflenv.learning.leaf import leaf_files, read_leaf
from cflenv.learning.tables import SUFFIXES, Layout, has_client_column, read_table
from cflenv.traces.source import check_size as source_size

EMBEDDED = "digits"
NAMES = (EMBEDDED, *DOWNLOADS)
MAX_FILE_BYTES = 1_000_000_000  # unpacked

_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_CLIENTS = ("clients_train", "clients_test")
_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_FILES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_CIFAR_RECORD = np.dtype([("label", np.uint8), ("image", np.uint8, (3, 32, 32))])
_DAMAGE = (*GZIP_DAMAGE, tarfile.TarError)
# NumPy parses an array's header as Python, and then allocates what it asks for.
_NPZ_DAMAGE = (zipfile.BadZipFile, OSError, RuntimeError, SyntaxError, TokenError, MemoryError)


def read_dataset(source: str | Dataset, layout: Layout = Layout()) -> Dataset:  # noqa: B008
    """A data set by name, or from IDX, CIFAR-10, ``.npz``, CSV or LEAF files."""
    if isinstance(source, Dataset):
        return source
    if source == EMBEDDED:
        with (files("cflenv.learning") / "digits" / "mnist_subset_10k_2k.npz").open("rb") as file:
            return _read_npz(file)
    path = fetch(source) if source in DOWNLOADS else Path(source)
    if not path.exists():
        hint = "" if path.suffix else f" ({unknown('name', path.name, NAMES)})"
        raise FileNotFoundError(f"data.source: there is no file or folder {path}{hint}")
    try:
        if path.name.lower().endswith(SUFFIXES):
            source_size(path, MAX_FILE_BYTES)
            return read_table(path, layout)
        if _is_leaf(path):
            return read_leaf(path, layout.test_share, MAX_FILE_BYTES)
        return _read_folder(path) if path.is_dir() else _read_file(path)
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def names_clients(source: str | Dataset, layout: Layout) -> bool:
    """From a glance at it. What is wrong with a file is told when it is read."""
    if isinstance(source, Dataset):
        return source.clients_train is not None
    if source in NAMES:
        return False
    path = Path(source)
    with suppress(OSError, ValueError, *_DAMAGE):
        if path.name.lower().endswith(SUFFIXES):
            return has_client_column(path, layout)
        if path.suffix.lower() != ".npz":
            return _is_leaf(path)
        with path.open("rb") as file, _open_npz(file) as arrays:
            return "clients_train" in map(str.lower, arrays.files)
    return False


def _is_leaf(path: Path) -> bool:
    """A folder of other data may hold a JSON file too."""
    has_others = path.is_dir() and any(
        map(list, map(path.glob, ("*idx*", "*.npz", "*.bin", "*.gz")))
    )
    return bool(leaf_files(path)) and not has_others


def _read_folder(folder: Path) -> Dataset:
    if (folder / _CIFAR_ARCHIVE).exists():
        return _read_file(folder / _CIFAR_ARCHIVE)
    if list(folder.glob("*_batch*")):
        batches = [folder / name for name in _CIFAR_FILES if (folder / name).is_file()]
        check_size(sum(path.stat().st_size for path in batches), MAX_FILE_BYTES)
        return _read_cifar({path.name: path.read_bytes() for path in batches})
    return _read_four(folder)


def _read_file(path: Path) -> Dataset:
    if path.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
        return _read_cifar(_unpack_cifar(path))
    if set_of(path) is not None and not _holds_several_arrays(path):
        return _read_four(path)
    with path.open("rb") as opened:
        return _read_npz(opened)


def _holds_several_arrays(path: Path) -> bool:
    if path.suffix.lower() != ".npz":
        return False
    with path.open("rb") as file, _open_npz(file) as arrays:
        return len(arrays.files) > 1


def _read_four(source: Path) -> Dataset:
    return Dataset(*map(_read_array, four_files(source)))


def _read_array(path: Path) -> NDArray[Any]:
    if path.suffix.lower() != ".npz":
        return read_idx(path, MAX_FILE_BYTES)
    try:
        with path.open("rb") as file, _open_npz(file) as arrays:
            if len(arrays.files) != 1:
                raise ValueError(f"holds {len(arrays.files)} arrays instead of one")
            return np.asarray(arrays[arrays.files[0]])
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _unpack_cifar(path: Path) -> dict[str, bytes]:
    contents = {}
    with tarfile.open(path) as archive:
        for member in archive:
            check_size(member.offset_data + member.size, MAX_FILE_BYTES)
            name = PurePosixPath(member.name).name
            if name in _CIFAR_FILES and member.isfile() and (file := archive.extractfile(member)):
                contents[name] = file.read()
    return contents


def _read_npz(file: IO[bytes]) -> Dataset:
    with _open_npz(file) as arrays:
        # Keras writes x_train, and many others X_train.
        names = {name.lower(): name for name in arrays.files}
        if missing := [name for name in _ARRAYS if name not in names]:
            raise ValueError(f"no array {missing[0]} among {', '.join(arrays.files) or 'none'}")
        clients = {name: arrays[names[name]] for name in _CLIENTS if name in names}
        return Dataset(*(arrays[names[name]] for name in _ARRAYS), **clients)


@contextmanager
def _open_npz(file: IO[bytes]) -> Iterator[Any]:
    if not zipfile.is_zipfile(file):
        raise ValueError("not a whole .npz file; for IDX files, give their folder")
    try:
        with zipfile.ZipFile(file) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), MAX_FILE_BYTES)
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            yield arrays
    except _NPZ_DAMAGE as error:
        raise ValueError(f"the archive is damaged: {error}") from None


def _read_cifar(contents: dict[str, bytes]) -> Dataset:
    batches = []
    for name in _CIFAR_FILES:
        if name not in contents:
            raise ValueError(f"no {name}; only the binary version of CIFAR-10 is read")
        if len(contents[name]) % _CIFAR_RECORD.itemsize:
            raise ValueError(f"{name} ends in the middle of an image")
        batches.append(np.frombuffer(contents[name], _CIFAR_RECORD))
    train, test = np.concatenate(batches[:-1]), batches[-1]
    return Dataset(train["image"], train["label"], test["image"], test["label"])
