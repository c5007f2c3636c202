"""The files that a result depends on, known by their content."""

import ast
import hashlib
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from importlib.util import resolve_name, source_from_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import cflenv

_EXPERIMENTS = Path(__file__).resolve().parents[1]
_NOT_USERS = (
    *(_EXPERIMENTS, _EXPERIMENTS.with_name("policies"), Path(cflenv.__file__).resolve().parent),
    *(Path(sysconfig.get_path("stdlib")).resolve(), Path("/proc"), Path("/sys")),
)
# By name, since a cluster's module system puts the libraries of other environments on the path.
_NOT_USERS_BY_NAME = ("site-packages", "dist-packages", "__pycache__", ".egg-info", ".dist-info")
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC

_watchers: ContextVar[tuple[ReadFiles, ...]] = ContextVar("watchers", default=())


def file_digest(path: str | Path) -> str | None:
    """Of the content. None if there is no such file."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_users_path(path: str | Path) -> bool:
    """Whether a file is neither cflenv's, nor Python's, nor an installed library's."""
    path = Path(path).resolve()
    by_name = any(part.endswith(_NOT_USERS_BY_NAME) for part in path.parts)
    return not (by_name or any(map(path.is_relative_to, _NOT_USERS)))


@dataclass
class ReadFiles:
    """The files that users' code has imported or opened, as they were when it first did.

    What it writes is its output, and does not count. What compiled code opens cannot be seen.
    """

    folders: list[Path] = field(default_factory=list)  # in these, files count whoever opens them
    digests: dict[str, str] = field(default_factory=dict)
    written: set[str] = field(default_factory=set)

    @contextmanager
    def watching(self) -> Iterator[None]:
        _install_hook()
        token = _watchers.set((*_watchers.get(), self))
        try:
            yield
        finally:
            _watchers.reset(token)

    def add(self, path: str | Path) -> None:
        name = str(path)
        if name not in self.digests and name not in self.written and (found := file_digest(name)):
            self.digests[name] = found

    def add_source(self, path: Path, source: bytes) -> None:
        self.digests[str(path)] = hashlib.sha256(source).hexdigest()

    def add_imports(self, modules: Iterable[ModuleType]) -> None:
        """For modules that were loaded unwatched: the user's modules that they import, in turn."""
        pending, seen = list(modules), set()
        while pending:
            module = pending.pop()
            file = getattr(module, "__file__", None)
            if file and file not in seen and is_users_path(file):
                seen.add(file)
                self.add(os.path.abspath(file))
                pending += [sys.modules[name] for name in _imports(module) if name in sys.modules]

    def have_changed(self) -> bool:
        """A missing file does not count: a cluster's node runs sources that it does not have."""
        return any(file_digest(path) not in (was, None) for path, was in self.digests.items())

    def _notice(self, path: str, flags: int) -> None:
        if flags & _WRITING:
            self.written.add(path)
            self.digests.pop(path, None)
        elif path not in self.digests and (
            any(map(Path(path).is_relative_to, self.folders))
            or (is_users_path(path) and _users_code_is_running())
        ):
            self.add(path)


@cache
def _install_hook() -> None:
    """Python cannot remove an audit hook, so there is one, which idles while nobody watches."""
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not (watchers := _watchers.get()) or isinstance(arguments[0], int):
        return
    path, flags = os.path.abspath(os.fsdecode(arguments[0])), arguments[2]
    if path.endswith(".pyc") and not flags & _WRITING:
        # An import may read nothing but the cache.
        with suppress(ValueError):
            path = source_from_cache(path)
    # Hashing opens the file again.
    token = _watchers.set(())
    try:
        # The caller is about to meet the same error, in its own code.
        with suppress(OSError, ValueError):
            for watcher in watchers:
                watcher._notice(path, flags)
    finally:
        _watchers.reset(token)


def _users_code_is_running() -> bool:
    """Whether cflenv has called the user's code, and that is not just loading a library."""
    found = False
    for frame, _ in traceback.walk_stack(sys._getframe()):
        name, file = (frame.f_globals.get(key) for key in ("__name__", "__file__"))
        if str(name).startswith("cflenv."):
            if found:
                return True
        elif is_users_path(file) if file else name == "__main__":
            found = True
        elif frame.f_code.co_name == "<module>" and not found:
            break
    return False


def _imports(module: ModuleType) -> Iterator[str]:
    """Every name in its import statements that may be a module's."""
    # A compiled module has no statements to read, and a file may have been edited since.
    with suppress(OSError, SyntaxError, ValueError, ImportError):
        for node in ast.walk(ast.parse(Path(str(module.__file__)).read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [alias.name for alias in node.names]
                if isinstance(node, ast.ImportFrom):
                    home = resolve_name("." * node.level + (node.module or ""), module.__package__)
                    names = [f"{home}.{name}" for name in names]
                for words in (name.split(".") for name in names):
                    yield from (".".join(words[: end + 1]) for end in range(len(words)))
