"""The options that commands share, and what they stand for."""

import hashlib
import inspect
import sys
import tomllib
import traceback
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cflenv.common.names import unknown
from cflenv.limits import MAX_SEEDS

if TYPE_CHECKING:
    from cflenv.scenario import Scenario

ScenarioName = Annotated[str, Option("--scenario", help="A preset's name or a TOML file.")]
Sets = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeatable.")
]
Plugins = Annotated[
    list[Path] | None, Option("--plugin", help="A Python file that defines kinds. Repeatable.")
]
Out = Annotated[Path | None, Option("--out", help="Folder for the results.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the results in --out.")]
# The bootstrap of a confidence interval takes 160 kB for each seed.
NumSeeds = Annotated[
    int, Option("--seeds", min=1, max=MAX_SEEDS, help="Number of unseen episodes.")
]
Json = Annotated[bool, Option("--json", help="Print the result alone, as JSON.")]

_USER_MODULE = "cflenv_user_"


def scenario(name: str, sets: list[str] | None, plugins: list[Path] | None) -> "Scenario":
    from cflenv.scenario import load_scenario

    for plugin in plugins or []:
        import_file(plugin)
    return load_scenario(name, dict(map(assignment, sets or [])))


def assignment(text: str) -> tuple[str, Any]:
    """A key and its value, which is read as TOML or else taken as text.

    >>> assignment("model.hidden=[32, 16]"), assignment("attack.kind = alie")
    (('model.hidden', [32, 16]), ('attack.kind', 'alie'))
    """
    key, equals, value = (piece.strip() for piece in text.partition("="))
    if not equals:
        raise ValueError(f"--set takes KEY=VALUE, got {text!r}")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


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
