"""Running the Python files that users name: their policies and their plugins."""

import inspect
import sys
import traceback
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from cflenv.common.names import unknown
from cflenv.experiments.common.user_folders import PACKAGE_PREFIX, folder_at, folder_of


def policy(text: str) -> Any:
    """The object that ``file.py:name`` or ``module:name`` names; other text stays as it is."""
    from cflenv.policies.players import as_player

    home, _, name = text.rpartition(":")
    if not home or not name.isidentifier() or Path(text).exists():
        if text.endswith(".py"):
            raise ValueError(f"name the policy in the file, as in {text}:act")
        return text
    if home.endswith(".py"):
        module = import_file(Path(home))
    elif all(word.isidentifier() for word in home.split(".")):
        module = import_module(home)
    else:
        raise ValueError(f"{home} is neither a .py file nor a module's name")
    if not hasattr(module, name):
        public = [each for each in vars(module) if not each.startswith("_")]
        raise ValueError(f"{home}: {unknown('name', name, public)}")
    found = getattr(module, name)
    if isinstance(found, type):
        try:
            inspect.signature(found).bind()
        except TypeError as error:
            raise ValueError(f"{text} needs arguments ({error}); name an instance") from None
        folder = folder_of(module.__name__)
        with folder.plain_names() if folder else nullcontext():
            found = found()
    try:
        as_player(found)
    except TypeError as error:
        raise ValueError(f"{text}: {error}") from None
    return found


def import_file(path: Path) -> ModuleType:
    """Run a user's file, once however often it is named."""
    path = path.resolve()
    loaded = sys.modules.get(folder_at(path.parent).module_name(path))
    return loaded or run_file(path, read_file(path))


def import_plugin(path: Path) -> ModuleType:
    """As :func:`import_file`, but it runs again if it or a file that it read has changed."""
    path = path.resolve()
    if folder_at(path.parent).read.have_changed():
        return run_file(path, read_file(path))
    return import_file(path)


def read_file(path: Path) -> bytes:
    if not path.is_file():
        raise FileNotFoundError(f"there is no Python file {path}")
    return path.read_bytes()


def run_file(path: Path, source: bytes) -> ModuleType:
    """Run ``source`` afresh as the user's file at ``path``, which this machine need not have."""
    return folder_at(path.parent).run(path, source)


def is_users_file(module_name: str) -> bool:
    return module_name.startswith(PACKAGE_PREFIX)


def raised_by_users_code(error: BaseException) -> bool:
    """Whether the traceback passes through a user's file, whose author will want to see it."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(is_users_file(frame.f_globals.get("__name__", "")) for frame, _ in frames)
