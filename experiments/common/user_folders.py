"""Letting a user's file import the files beside it.

Each folder becomes a package of its own. With the folders on ``sys.path`` instead, two that both
have a ``utils.py`` would share whichever was imported first.
"""

import builtins
import hashlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module, invalidate_caches
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from cflenv.experiments.common.inputs import ReadFiles, is_users_path

PACKAGE_PREFIX = "cflenv_user_"

_folders: dict[str, UserFolder] = {}


def folder_at(path: Path) -> UserFolder:
    package = PACKAGE_PREFIX + hashlib.sha256(bytes(path)).hexdigest()[:12]
    if not _folders:
        sys.meta_path.insert(0, _PackageFinder())
    if package not in _folders:
        _folders[package] = UserFolder(path, package)
    return _folders[package]


def folder_of(module_name: str) -> UserFolder | None:
    return _folders.get(module_name.partition(".")[0])


class UserFolder:
    """The modules of one folder, and in ``read`` the files that they read as they were loaded."""

    def __init__(self, path: Path, package: str) -> None:
        self.path, self.package = path, package
        self._builtins = vars(builtins) | {"__import__": self._import}
        self._forget()

    def module_name(self, file: Path) -> str:
        return f"{self.package}.{file.name.removesuffix('.py').replace('.', '-')}"

    def run(self, file: Path, source: bytes) -> ModuleType:
        """A file that is run again gets new copies of the files that it imports, too."""
        if file in self._has_run or self.read.have_changed():
            self._forget()
        self._has_run.add(file)
        name = self.module_name(file)
        module = sys.modules[name] = ModuleType(name)
        module.__file__, module.__package__ = str(file), self.package
        try:
            with self.plain_names():
                self.execute(module, source)
        except BaseException:
            sys.modules.pop(name, None)
            raise
        return module

    def execute(self, module: ModuleType, source: bytes) -> None:
        file = Path(str(module.__file__))
        vars(module)["__builtins__"] = self._builtins
        self.read.add_source(file, source)
        with self.read.watching():
            exec(compile(source, file, "exec"), vars(module))

    @contextmanager
    def plain_names(self) -> Iterator[None]:
        """Meanwhile ``pickle`` and ``import_module``, which bypass ``_import``, find its files."""
        finder = _PlainNameFinder(self)
        sys.meta_path.insert(0, finder)
        try:
            yield
        finally:
            sys.meta_path.remove(finder)
            _unload(finder.lent)

    def provides(self, name: str) -> bool:
        """Whether ``import name`` means a file here that Python would not find by itself."""
        if name not in self._provides:
            self._provides[name] = self._look_for(name)
        return self._provides[name]

    def _look_for(self, name: str) -> bool:
        here = PathFinder.find_spec(name, [str(self.path)])
        if here is None:
            return False
        usual = _usual_spec(name)
        if usual is None:
            return True
        if here.origin is None or usual.origin is None:
            # A folder without an __init__.py yields to any other module.
            return here.origin is not None
        if Path(usual.origin).resolve() == Path(here.origin).resolve():
            return f"{self.package}.{name}" in sys.modules
        # A policy named random.py can still import Python's.
        return usual.has_location and is_users_path(usual.origin)

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        first = name.partition(".")[0]
        # Compiled code passes an empty list, and then looks for the plain name in sys.modules.
        if level or fromlist == [] or not self.provides(first):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", fromlist=fromlist)
        return module if fromlist else sys.modules[f"{self.package}.{first}"]

    def _forget(self) -> None:
        _unload([self.package])
        invalidate_caches()
        spec = ModuleSpec(self.package, None)
        spec.submodule_search_locations = [str(self.path)]
        sys.modules[self.package] = module_from_spec(spec)
        self.read = ReadFiles()
        self._has_run: set[Path] = set()
        self._provides: dict[str, bool] = {}


class _PackageFinder(MetaPathFinder, Loader):
    """Loads a folder's other files as it does those that the user named."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if folder_of(name) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = self
        return spec

    def exec_module(self, module: ModuleType) -> None:
        folder = _folders[module.__name__.partition(".")[0]]
        folder.execute(module, Path(str(module.__file__)).read_bytes())


class _PlainNameFinder(MetaPathFinder, Loader):
    def __init__(self, folder: UserFolder) -> None:
        self.folder = folder
        self.lent: list[str] = []

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if self.folder.provides(name.partition(".")[0]) else None

    def exec_module(self, module: ModuleType) -> None:
        self.lent.append(module.__name__)
        sys.modules[module.__name__] = import_module(f"{self.folder.package}.{module.__name__}")


def _usual_spec(name: str) -> ModuleSpec | None:
    if spec := getattr(sys.modules.get(name), "__spec__", None):
        return spec
    finders = (each for each in sys.meta_path if not isinstance(each, _PlainNameFinder))
    return next(filter(None, (each.find_spec(name, None) for each in finders)), None)


def _unload(packages: Sequence[str]) -> None:
    for name in [each for each in sys.modules if each.partition(".")[0] in packages]:
        del sys.modules[name]
