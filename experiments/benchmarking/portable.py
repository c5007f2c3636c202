"""Scenarios and policies as they were when a run began, in a form that any process can open."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Self

from cflenv.common.names import is_ours
from cflenv.common.settings import Part
from cflenv.experiments.benchmarking.fingerprints import fingerprint, path_fingerprint
from cflenv.experiments.common import user_code
from cflenv.policies.baselines import Baseline
from cflenv.policies.players import PRETRAINED, PolicyLike, as_player
from cflenv.policies.shipped import pretrained_folder
from cflenv.scenario import Scenario

Files = dict[str, bytes]


@dataclass(frozen=True)
class UserFile:
    path: Path
    source: bytes

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read the file, and run it."""
        path = Path(path).resolve()
        file = cls(path, user_code.read_file(path))
        file.run()
        return file

    def run(self) -> ModuleType:
        return user_code.run_file(self.path, self.source)


@dataclass(frozen=True)
class PortableScenario:
    """A scenario with the user's code that it needs. Its data files stay where they are."""

    table: dict[str, Any]
    plugins: tuple[UserFile, ...]
    kinds: tuple[type[Part], ...]  # the user's that no plugin defines
    data_files: dict[str, str]  # the fingerprint of each path
    fingerprint: str  # of the settings and the files
    has_users_code: bool

    @classmethod
    def of(cls, scenario: Scenario, plugins: Sequence[UserFile]) -> Self:
        table = scenario.to_dict()
        kinds = _users_kinds(table | {"name": ""})
        paths = sorted(
            {word for word in _words(table) if os.path.isabs(word) and os.path.exists(word)}
        )
        data_files = {path: path_fingerprint(Path(path)) for path in paths}
        digest = fingerprint(table | {"name": ""}, [each.source for each in plugins], data_files)
        has_users_code = bool(plugins or kinds)
        return cls(
            table, tuple(plugins), _not_from_files(kinds), data_files, digest, has_users_code
        )

    def open(self) -> Scenario:
        for path, expected in self.data_files.items():
            if path_fingerprint(Path(path)) != expected:
                raise ValueError(f"{path} is not what it was where and when the run began")
        for plugin in self.plugins:
            plugin.run()
        _register(self.kinds)
        return Scenario.from_dict(self.table)


@dataclass(frozen=True)
class PortablePolicy:
    """Each :meth:`open` gives a new copy, so that no job sees what another left behind."""

    policy: PolicyLike  # with a file, the name of the policy in it
    file: UserFile | None = None
    checkpoint: Files | None = None
    kinds: tuple[type[Part], ...] = ()

    @classmethod
    def of(cls, policy: PolicyLike) -> Self:
        if isinstance(policy, str):
            home, _, name = policy.rpartition(":")
            if home.endswith(".py") and name.isidentifier():
                file = UserFile.load(home)
                user_code.policy(policy)  # A wrong name is refused here, and not in every job.
                return cls(name, file=file)
            policy = user_code.policy(policy)
        player = as_player(policy)
        if isinstance(policy, Baseline):
            return cls(policy, kinds=_not_from_files(_users_kinds(policy.table())))
        if isinstance(policy, str) and policy in Baseline.kinds:
            return cls(policy, kinds=_not_from_files(_users_kinds(policy)))
        if isinstance(policy, str | os.PathLike) and policy != PRETRAINED:
            return cls(None, checkpoint=_checkpoint_files(Path(policy)))
        # An SB3 model would bring its environment and its buffers along, which its player does not.
        return cls(player if hasattr(policy, "predict") else policy)

    def baseline(self, scenario: Scenario) -> Baseline | None:
        is_baseline = self.file is None and isinstance(self.policy, str | Baseline)
        return as_player(self.policy).baseline(scenario) if is_baseline else None

    def fingerprint(self, scenario: Scenario) -> str | None:
        """None for users' code and live models, of which nothing tells whether they changed."""
        if self.checkpoint is not None:
            return fingerprint(self.checkpoint)
        if baseline := self.baseline(scenario):
            settings, is_named = baseline.table(), isinstance(self.policy, str)
            return None if _users_kinds(settings) else fingerprint(settings, is_named)
        if self.file is None and isinstance(self.policy, str):
            return fingerprint(PRETRAINED, _checkpoint_files(pretrained_folder(scenario)))
        return None

    @contextmanager
    def open(self) -> Iterator[PolicyLike]:
        _register(self.kinds)
        if self.checkpoint is not None:
            with TemporaryDirectory(prefix="checkpoint-") as folder:
                for name, content in self.checkpoint.items():
                    Path(folder, name).write_bytes(content)
                yield folder
        elif self.file:
            yield self._from_file(self.file)
        else:
            yield deepcopy(self.policy)

    def _from_file(self, file: UserFile) -> PolicyLike:
        file.run()
        return user_code.policy(f"{file.path}:{self.policy}")


def _checkpoint_files(path: Path) -> Files:
    # PyG takes seconds to import, which baselines should not wait for.
    from cflenv.policies.checkpoints import checkpoint_files

    return checkpoint_files(path)


def _users_kinds(settings: Any) -> list[type[Part]]:
    """Those that any word of the settings may name."""
    words = set(_words(settings))
    return [
        kind
        for family in Part.__subclasses__()
        for name, kind in family.kinds.items()
        if name in words and not is_ours(kind)
    ]


def _not_from_files(kinds: Sequence[type[Part]]) -> tuple[type[Part], ...]:
    return tuple(kind for kind in kinds if not user_code.is_users_file(kind.__module__))


def _register(kinds: Sequence[type[Part]]) -> None:
    """A class from a script or a notebook is rebuilt in a worker without being registered."""
    for kind in kinds:
        kind.kinds[kind.kind] = kind


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _words([*value, *value.values()])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _words(item)
