"""Running the Python files that users name: their policies and their plugins."""

import hashlib
import inspect
import sys
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from cflenv.common.names import unknown

_USER_MODULE = "cflenv_user_"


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
        found = found()
    try:
        as_player(found)
    except TypeError as error:
        raise ValueError(f"{text}: {error}") from None
    return found


def import_file(path: Path) -> ModuleType:
    """Run a user's file, once however often it is named."""
    path = path.resolve()
    return sys.modules.get(_module_name(path)) or run_file(path, read_file(path))


def read_file(path: Path) -> bytes:
    if not path.is_file():
        raise FileNotFoundError(f"there is no Python file {path}")
    return path.read_bytes()


def run_file(path: Path, source: bytes) -> ModuleType:
    """Run ``source`` afresh as the user's file at ``path``, which this machine need not have."""
    module = sys.modules[_module_name(path)] = ModuleType(_module_name(path))
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))
    return module


def is_users_file(module_name: str) -> bool:
    return module_name.startswith(_USER_MODULE)


def _module_name(path: Path) -> str:
    return _USER_MODULE + hashlib.sha256(bytes(path)).hexdigest()[:12]


def raised_by_users_code(error: BaseException) -> bool:
    """Whether the traceback passes through a user's file, whose author will want to see it."""
    frames = traceback.walk_tb(error.__traceback__)
    return any(is_users_file(frame.f_globals.get("__name__", "")) for frame, _ in frames)
