"""Digests that change whenever something that a result depends on does."""

import copyreg
import hashlib
import inspect
import secrets
import sys
import sysconfig
import warnings
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, lru_cache
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel

import cflenv
from cflenv import experiments, policies

_PLAIN = (str, bytes, int, float, complex, bool, type(None), type(...))
_STDLIB = sysconfig.get_path("stdlib")
# By name, since a cluster's module system puts the libraries of other environments on the path.
_LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
# What Python and pydantic add to a class: derived from the rest, and partly built on first use.
_BOOKKEEPING = ("_abc_", "__pydantic_", "model_config")


class _IncomparableError(Exception):
    """Names the type of an object that cannot be looked into."""


def fingerprint(*things: Any) -> str:
    """A digest of the content, which is the same in every process.

    The user's functions and classes count with their code, their file and all that they refer to;
    installed ones by name, file and version. What cannot be looked into never matches.

    >>> fingerprint({"a": 1, "b": 2}) == fingerprint({"a": 1, "b": 2}) != fingerprint({"a": 1.0})
    True
    """
    try:
        return _digest(things)
    except _IncomparableError as error:
        warnings.warn(
            f"a policy or a part holds a {error}, which cannot be compared "
            "between runs, so its results are never reused",
            stacklevel=1,
        )
        return secrets.token_hex(16)


def _digest(root: Any) -> str:
    digest = hashlib.sha256()
    # Keeping each object alive keeps its id from being used again.
    seen: dict[int, tuple[int, Any]] = {}
    pending: list[Any] = [root]
    while pending:
        thing = pending.pop()
        if type(thing) in _PLAIN:
            content = thing if type(thing) is bytes else ascii(thing).encode()
            digest.update(f"{type(thing).__name__} {len(content)} ".encode() + content)
        elif id(thing) in seen:
            digest.update(f"again {seen[id(thing)][0]} ".encode())
        else:
            if type(thing) is not tuple:
                seen[id(thing)] = len(seen), thing
            try:
                pieces = _pieces(thing)
            except _IncomparableError:
                raise
            except Exception:
                # Also a set whose members lead back to it, which ends in a RecursionError.
                raise _IncomparableError(type(thing).__name__) from None
            digest.update(f"{type(thing).__name__} of {len(pieces)} ".encode())
            pending += pieces
    return digest.hexdigest()[:32]


def is_users(module_name: str | None) -> bool:
    """Whether a module is neither cflenv's, nor Python's, nor an installed library's."""
    if module_name == "__main__":
        return True
    file = getattr(sys.modules.get(module_name or ""), "__file__", None)
    ours = (module_name or "").partition(".")[0] == "cflenv"
    if not file or ours or str(file).startswith(_STDLIB):
        return False
    return _LIBRARY_FOLDERS.isdisjoint(Path(file).parts)


def path_fingerprint(path: Path) -> str:
    """Of a file, or of the files in a folder that are not hidden."""
    if not path.is_dir():
        status = path.stat()
        return _file_digest(path, status.st_mtime_ns, status.st_size)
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
        runs / "evaluation/episodes.py",
        runs / "evaluation/rollout.py",
    ]
    return fingerprint([file.read_text("utf-8") for file in files])


@lru_cache(maxsize=4096)
def _file_digest(path: Path, modified_ns: int, size: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _pieces(thing: Any) -> list[Any]:
    """What a compound object is made of."""
    if type(thing) in (tuple, list):
        return list(thing)
    if type(thing) is dict:
        return list(thing.items())
    if type(thing) in (set, frozenset):
        return sorted(map(_digest, thing))
    if isinstance(thing, torch.Tensor):
        values = thing.detach().cpu().to_dense().flatten().clone().view(torch.uint8)
        return [str(thing.dtype), tuple(thing.shape), values.numpy().tobytes()]
    if isinstance(thing, np.ndarray) and not thing.dtype.hasobject:
        return [str(thing.dtype), thing.shape, thing.tobytes()]
    if isinstance(thing, BaseModel):
        return [type(thing), dict(thing)]
    if isinstance(thing, ModuleType | FunctionType | type):
        return _definition(thing)
    if isinstance(thing, CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names, thing.co_varnames]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, cached_property):
        return [thing.func]
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    return _reduced(thing)


def _reduced(thing: Any) -> list[Any]:
    """What ``pickle`` would keep."""
    reduce = copyreg.dispatch_table.get(type(thing))
    recipe = reduce(thing) if reduce else thing.__reduce_ex__(4)
    if isinstance(recipe, str):
        return [recipe, getattr(thing, "__wrapped__", None)]
    return [list(each) if isinstance(each, Iterator) else each for each in recipe]


def _definition(thing: Any) -> list[Any]:
    if isinstance(thing, ModuleType):
        if not is_users(thing.__name__):
            return _origin(thing.__name__)
        members = {name: value for name, value in vars(thing).items() if not name.startswith("__")}
        return [_file_of(thing.__name__), members]
    if isinstance(thing, type):
        if not is_users(thing.__module__):
            return [_origin(thing.__module__), thing.__qualname__]
        return [_file_of(thing.__module__), thing.__bases__, _members(vars(thing))]
    # A library's function can hold the user's, as a decorator's result does.
    closure = [cell.cell_contents for cell in thing.__closure__ or () if cell != CellType()]
    home = thing.__globals__.get("__name__")
    if not is_users(home):
        return [
            _origin(home),
            thing.__qualname__,
            closure if "<locals>" in thing.__code__.co_qualname else [],
        ]
    scope = thing.__globals__
    used = {name: scope[name] for name in _names(thing.__code__) if name in scope}
    defaults = thing.__defaults__, thing.__kwdefaults__
    return [_file_of(home), thing.__code__, defaults, closure, used, vars(thing)]


def _members(namespace: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in namespace.items()
        if not name.startswith(_BOOKKEEPING)
        and (not name.startswith("__") or isinstance(value, FunctionType))
        and not inspect.ismemberdescriptor(value)
    }


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _origin(module_name: Any) -> list[Any]:
    """Of an installed module."""
    package = sys.modules.get(str(module_name).partition(".")[0])
    return [
        module_name,
        str(vars(package).get("__version__")) if package else None,
        _file_of(module_name),
    ]


def _file_of(module_name: Any) -> str | None:
    """A script's file is left out, so that adding a policy to it keeps the others' results."""
    file = Path(getattr(sys.modules.get(module_name), "__file__", None) or "")
    return path_fingerprint(file) if module_name != "__main__" and file.is_file() else None
