"""Data sets that come as MNIST does: a file each for the images and labels of two splits."""

import gzip
import io
import math
import re
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cflenv.common.files import check_size, read_limited

GZIP_DAMAGE = (EOFError, gzip.BadGzipFile, struct.error, zlib.error)
_GZIP_MAGIC = b"\x1f\x8b"
_BYTES, _INTEGERS = 0x800, 0xC00
_NAME = re.compile(
    r"(?P<set>[^.].*[-_]|)(?P<split>train|t10k|test)[-_](?P<part>images|imgs|labels)"
    r"([-_.]idx\d[-_.](ubyte|int)(\.gz)?|\.npz)",
    re.IGNORECASE,
)


def set_of(path: Path) -> str | None:
    """What the names of a set's files start with, such as ``emnist-letters-``, if this is one."""
    named = _NAME.fullmatch(path.name)
    return named["set"].lower() if named else None


def four_files(source: Path) -> list[Path]:
    """Training images and labels, then test ones, of the set in a folder or beside a file."""
    folder = source if source.is_dir() else source.parent
    sets: dict[str, dict[tuple[bool, bool], Path]] = {}
    for path in sorted(filter(Path.is_file, folder.iterdir())):
        if named := _NAME.fullmatch(path.name.lower()):
            role = named["split"] == "train", named["part"] == "labels"
            sets.setdefault(named["set"], {}).setdefault(role, path)
    chosen = set_of(source) if source.is_file() else min(sets, default="")
    if source.is_dir() and chosen and len(sets) > 1:
        names = ", ".join(min(files.values()).name for files in sets.values())
        raise ValueError(f"holds several data sets; set data.source to a file of one: {names}")
    found, paths = sets.get(chosen or "", {}), []
    for split in ("train", "test" if chosen else "t10k"):
        for part in ("images-idx3", "labels-idx1"):
            if (role := (split == "train", part == "labels-idx1")) not in found:
                raise FileNotFoundError(
                    f"{folder} has no {chosen}{split}-{part}-ubyte, plain or .gz"
                )
            paths.append(found[role])
    return paths


def read_idx(path: Path, max_bytes: int) -> NDArray[Any]:
    """Images ``[samples, height, width]``, upright, or labels ``[samples]``."""
    try:
        values = _parse(read_limited(path, max_bytes), max_bytes)
    except GZIP_DAMAGE as error:
        raise ValueError(f"{path.name} is damaged: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path.name} {error}") from None
    if values.ndim == 2:  # QMNIST follows each class with the writer and more.
        return values[:, 0]
    # EMNIST stores its images column by column.
    is_transposed = values.ndim == 3 and path.name.lower().startswith("emnist")
    return values.swapaxes(1, 2) if is_transposed else values


def _parse(content: bytes, max_bytes: int) -> NDArray[Any]:
    # Browsers unpack some downloads and keep the suffix.
    stream = io.BytesIO(content)
    file = gzip.GzipFile(fileobj=stream) if content.startswith(_GZIP_MAGIC) else stream
    (magic,) = struct.unpack(">I", file.read(4))
    if magic not in (_BYTES + 1, _BYTES + 3, _INTEGERS + 2):
        raise ValueError("is not an IDX file of images or labels")
    num_axes, dtype = magic % 256, np.dtype(np.uint8 if magic < _INTEGERS else ">i4")
    shape = struct.unpack(f">{num_axes}I", file.read(4 * num_axes))
    size = math.prod(shape)
    check_size(size * dtype.itemsize, max_bytes)
    values = file.read(size * dtype.itemsize + 1)
    if not size or len(values) != size * dtype.itemsize:
        raise ValueError(f"does not hold the {size:,} values that its header gives")
    return np.frombuffer(values, dtype).reshape(shape)
