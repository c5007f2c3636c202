"""Labelled samples, read from where a scenario says they are."""

import gzip
import io
import math
import re
import struct
import tarfile
import zipfile
import zlib
from importlib.resources import files
from pathlib import Path, PurePosixPath
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from cflenv.common.files import check_size, read_limited
from cflenv.common.names import unknown
from cflenv.learning.dataset import Dataset
from cflenv.learning.downloads import DOWNLOADS, fetch

EMBEDDED = "digits"
NAMES = (EMBEDDED, *DOWNLOADS)
MAX_FILE_BYTES = 1_000_000_000  # unpacked

_ARRAYS = ("x_train", "y_train", "x_test", "y_test")
_CIFAR_ARCHIVE = "cifar-10-binary.tar.gz"
_CIFAR_FILES = (*(f"data_batch_{number}.bin" for number in range(1, 6)), "test_batch.bin")
_CIFAR_RECORD = np.dtype([("label", np.uint8), ("image", np.uint8, (3, 32, 32))])
_GZIP_MAGIC = b"\x1f\x8b"
_DAMAGE = (EOFError, gzip.BadGzipFile, struct.error, tarfile.TarError, zlib.error)
# NumPy parses an array's header as Python, and then allocates what it asks for.
_NPZ_DAMAGE = (zipfile.BadZipFile, OSError, RuntimeError, SyntaxError, TokenError, MemoryError)


def read_dataset(source: str | Dataset) -> Dataset:
    """A data set by name, a folder of IDX or CIFAR-10 files, CIFAR-10's archive, or an ``.npz``."""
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
        return _read_folder(path) if path.is_dir() else _read_file(path)
    except _DAMAGE as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _read_folder(folder: Path) -> Dataset:
    if (folder / _CIFAR_ARCHIVE).exists():
        return _read_file(folder / _CIFAR_ARCHIVE)
    if list(folder.glob("*_batch*")):
        batches = [folder / name for name in _CIFAR_FILES if (folder / name).is_file()]
        check_size(sum(path.stat().st_size for path in batches), MAX_FILE_BYTES)
        return _read_cifar({path.name: path.read_bytes() for path in batches})
    parts = (("images", 3), ("labels", 1))
    return Dataset(
        *(_read_idx(folder, split, *part) for split in ("train", "t10k") for part in parts)
    )


def _read_file(path: Path) -> Dataset:
    if path.name.lower().endswith((".tar.gz", ".tgz", ".tar")):
        return _read_cifar(_unpack_cifar(path))
    with path.open("rb") as opened:
        return _read_npz(opened)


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
    if not zipfile.is_zipfile(file):
        raise ValueError("not a whole .npz file; for IDX files, give their folder")
    try:
        with zipfile.ZipFile(file) as archive:
            check_size(sum(member.file_size for member in archive.infolist()), MAX_FILE_BYTES)
        with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            # Keras writes x_train, and many others X_train.
            names = {name.lower(): name for name in arrays.files}
            if missing := [name for name in _ARRAYS if name not in names]:
                raise ValueError(f"no array {missing[0]} among {', '.join(arrays.files) or 'none'}")
            return Dataset(*(arrays[names[name]] for name in _ARRAYS))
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


def _read_idx(folder: Path, split: str, part: str, num_axes: int) -> NDArray[Any]:
    pattern = re.compile(rf"{split}-{part}[-.]idx{num_axes}-ubyte(\.gz)?", re.IGNORECASE)
    paths = [each for each in folder.iterdir() if pattern.fullmatch(each.name) and each.is_file()]
    if not paths:
        raise FileNotFoundError(f"{folder} has no {split}-{part}-idx{num_axes}-ubyte, plain or .gz")
    path = min(paths)
    try:
        return _parse_idx(read_limited(path, MAX_FILE_BYTES), num_axes)
    except _DAMAGE as error:
        raise ValueError(f"{path.name} is damaged: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path.name} {error}") from None


def _parse_idx(content: bytes, num_axes: int) -> NDArray[Any]:
    # Browsers unpack some downloads and keep the suffix.
    stream = io.BytesIO(content)
    file = gzip.GzipFile(fileobj=stream) if content.startswith(_GZIP_MAGIC) else stream
    magic, *shape = struct.unpack(f">{1 + num_axes}I", file.read(4 * (1 + num_axes)))
    if magic != 0x800 + num_axes:
        raise ValueError(f"is not an IDX file of bytes with {num_axes} axes")
    size = math.prod(shape)
    check_size(size, MAX_FILE_BYTES)
    values = file.read(size + 1)
    if len(values) != size:
        raise ValueError(f"does not hold the {size:,} values that its header gives")
    return np.frombuffer(values, np.uint8).reshape(shape)
