"""Digests of settings, files and cflenv's own code. Users' code has none, and is run again."""

import hashlib
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cflenv
from cflenv import experiments, policies
from cflenv.experiments.common.inputs import file_digest


def fingerprint(*things: Any) -> str:
    """A digest of plain data, which is the same in every process.

    >>> fingerprint({"a": 1, "b": 2}) == fingerprint({"a": 1, "b": 2}) != fingerprint({"a": 1.0})
    True
    """
    return hashlib.sha256(b"".join(_pieces(things))).hexdigest()[:32]


def file_stem(text: str) -> str:
    """A name that any file system takes. A digest makes up for any lost characters."""
    safe = re.sub(r"[^a-z0-9._-]+", "-", text.lower())[:100]
    return safe if safe == text else safe + fingerprint(text)[:8]


def path_fingerprint(path: Path) -> str:
    """Of a file, or of the files in a folder that are not hidden."""
    if not path.is_dir():
        status = path.stat()
        return _known_digest(path, status.st_mtime_ns, status.st_ctime_ns, status.st_size)
    names = sorted(file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file())
    shown = [name for name in names if "/." not in f"/{name}"]
    return fingerprint([(name, path_fingerprint(path / name)) for name in shown])


@cache
def code_fingerprint() -> str:
    """Of the part of cflenv that computes results, since a clone changes under one version."""
    core, runs = Path(cflenv.__file__).parent, Path(experiments.__file__).parent
    files = [
        *sorted(core.glob("*.py")),
        *sorted(
            file
            for folder in core.iterdir()
            if folder.name not in ("experiments", "policies")
            for file in folder.rglob("*.py")
        ),
        *sorted(Path(policies.__file__).parent.rglob("*.py")),
        *(runs / f"evaluation/{name}.py" for name in ("episodes", "marks", "rollout")),
        runs / "tuning/search.py",
        *sorted(core.glob("presets/*.toml")),
        *sorted(
            core.glob("a*/trained/**/*.json")
        ),  # They tell how the weights beside them came about.
        Path(policies.__file__).parent / "pretrained/baselines.json",
    ]
    return fingerprint([file.read_text("utf-8") for file in files])


@lru_cache(maxsize=4096)
def _known_digest(path: Path, *stamps: int) -> str:
    return str(file_digest(path))


def _pieces(thing: Any) -> Iterator[bytes]:
    if isinstance(thing, tuple | list | dict):
        yield f"{type(thing).__name__} of {len(thing)} ".encode()
        for each in thing.items() if isinstance(thing, dict) else thing:
            yield from _pieces(each)
    else:
        content = thing if isinstance(thing, bytes) else ascii(thing).encode()
        yield f"{type(thing).__name__} {len(content)} ".encode() + content
