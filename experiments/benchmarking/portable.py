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

from cflenv.common.settings import Part
from cflenv.experiments.benchmarking.fingerprints import fingerprint, is_users, path_fingerprint
from cflenv.experiments.common import user_code
from cflenv.policies.baselines import Baseline
from cflenv.policies.players import PRETRAINED, Player, PolicyLike, as_player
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
    fingerprint: str

    @classmethod
    def of(cls, scenario: Scenario, plugins: Sequence[UserFile]) -> Self:
        table = scenario.to_dict()
        words = set(_words(table))
        kinds = [
            kind
            for _, part in scenario
            if isinstance(part, Part)
            for name, kind in part.kinds.items()
            if name in words and is_users(kind.__module__)
        ]
        paths = sorted(word for word in words if os.path.isabs(word) and os.path.exists(word))
        data_files = {path: path_fingerprint(Path(path)) for path in paths}
        digest = fingerprint(table, [each.source for each in plugins], kinds, data_files)
        return cls(table, tuple(plugins), _not_from_files(kinds), data_files, digest)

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
        as_player(policy)
        if isinstance(policy, str) and policy in Baseline.kinds:
            return cls(policy, kinds=_not_from_files([Baseline.kinds[policy]]))
        if isinstance(policy, str | os.PathLike) and policy != PRETRAINED:
            from cflenv.policies.checkpoints import checkpoint_files

            return cls(None, checkpoint=checkpoint_files(Path(policy)))
        # An SB3 model would bring its environment and its buffers along.
        return cls(policy.policy if _is_sb3(policy, "BaseAlgorithm") else policy)

    def fingerprint(self, scenario: Scenario) -> str:
        if self.checkpoint is not None:
            return fingerprint(self.checkpoint)
        if self.file:
            return fingerprint(self.file.source, self.policy, self._from_file(self.file))
        if _is_sb3(self.policy, "BasePolicy"):
            # The rest of it, such as its last distribution, changes with every call.
            settings = [
                (
                    type(layer),
                    {
                        name: each
                        for name, each in vars(layer).items()
                        if name != "training" and isinstance(each, str | int | float)
                    },
                )
                for layer in self.policy.modules()
            ]
            return fingerprint(
                settings, dict(self.policy.state_dict()), str(self.policy.action_space)
            )
        if not isinstance(self.policy, str | Player):
            return fingerprint(self.policy)
        try:
            for_scenario = as_player(self.policy).fingerprint(scenario)
        except (ValueError, OSError):
            # The jobs will meet the same error, and fail alone.
            for_scenario = None
        kind = Baseline.kinds.get(self.policy) if isinstance(self.policy, str) else None
        return fingerprint(self.policy, kind, for_scenario)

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
            # SB3 hands a policy's memory out, so the policy keeps none.
            yield self.policy if _is_sb3(self.policy, "BasePolicy") else deepcopy(self.policy)

    def _from_file(self, file: UserFile) -> PolicyLike:
        file.run()
        return user_code.policy(f"{file.path}:{self.policy}")


def _is_sb3(policy: PolicyLike, base: str) -> bool:
    """By name, so that other policies need not wait for SB3's import."""
    bases = {(each.__module__.partition(".")[0], each.__name__) for each in type(policy).__mro__}
    return ("stable_baselines3", base) in bases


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
    elif isinstance(value, list):
        for item in value:
            yield from _words(item)
