"""What a run depends on beside its settings: files, and the behavior of the user's parts."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel
from stable_baselines3.common.utils import set_random_seed

from cflenv.envs.batched import BatchedEnv
from cflenv.experiments.common.inputs import ReadFiles, file_digest
from cflenv.experiments.common.user_folders import folder_of
from cflenv.scenario import Scenario

# Over more rounds, another machine's rounding could grow past the tolerance.
_PROBE_ROUNDS = 4
_TOLERANCE = {"rtol": 1e-3, "atol": 1e-6}

Teacher = type[BaseModel] | list[Path] | None
"""A baseline's class, or a checkpoint's files."""


@dataclass(frozen=True)
class Provenance:
    named: dict[str, str | None]  # digests of the files that the call names, in a fixed order
    read: ReadFiles  # all that the user's code has read so far
    probe: dict[str, float]  # for what no file shows, such as a class in a notebook

    @classmethod
    def of(cls, scenario: Scenario, plugins: Sequence[ModuleType], teacher: Teacher) -> Self:
        """It seeds the global generators."""
        values = list(_values([scenario, teacher]))
        paths = [Path(each) for each in values if isinstance(each, Path | str)]
        paths = list(filter(Path.is_absolute, paths))
        homes = [*_foreign_modules(values), *sorted(each.__name__ for each in plugins)]
        modules = [sys.modules[name] for name in homes if name in sys.modules]
        read = ReadFiles(folders=list(filter(os.path.isdir, paths)))
        for folder in filter(None, map(folder_of, homes)):
            read.digests |= folder.read.digests
        read.add_imports(modules)
        with read.watching():
            probe = _repeatable_probe(scenario) if homes else {}
        sources = [getattr(each, "__file__", None) for each in modules]
        files = map(os.path.abspath, [*filter(os.path.isfile, paths), *filter(None, sources)])
        named = {
            file: read.digests.get(file) or file_digest(file)
            for file in files
            if file not in read.written
        }
        return cls(named, read, probe)

    def to_dict(self) -> dict[str, Any]:
        read = {path: each for path, each in self.read.digests.items() if path not in self.named}
        return {"named": self.named, "read": read, "probe": self.probe}

    @classmethod
    def from_dict(cls, table: dict[str, Any]) -> Self:
        return cls(
            dict(table["named"]), ReadFiles(digests=dict(table["read"])), dict(table["probe"])
        )

    def change_since(self, before: Self) -> str | None:
        """What is no longer as it was, in words."""
        if files := dict.fromkeys([*self._changed_named(before), *self._changed_read(before)]):
            return f"{' and '.join(files)} changed"
        for name, was in before.probe.items():
            now = self.probe.get(name, was)
            if not _agree(now, was):
                return f"your code or its data changed: {name} was {was:.5g} and is now {now:.5g}"
        return None

    def inherit(self, before: Self) -> None:
        """Take over the files that earlier episodes read, and that later ones may not."""
        for path, digest in before.read.digests.items():
            if not self._counterparts(path, before):
                self.read.digests[path] = digest

    def _changed_named(self, before: Self) -> Iterator[str]:
        pairs = zip_longest(self.named.items(), before.named.items(), fillvalue=("", ""))
        return (path or old_path for (path, now), (old_path, was) in pairs if now != was)

    def _changed_read(self, before: Self) -> Iterator[str]:
        for path, was in before.read.digests.items():
            now = self._counterparts(path, before) or {path: file_digest(path)}
            if was not in now.values():
                yield from now

    def _counterparts(self, path: str, before: Self) -> dict[str, str | None]:
        """The file as it was read this time, or else its namesakes: a project may have moved."""
        if path in self.read.digests:
            return {path: self.read.digests[path]}
        return {
            other: digest
            for other, digest in self.read.digests.items()
            if other not in before.read.digests and Path(other).name == Path(path).name
        }


def _values(setting: Any) -> Iterator[Any]:
    yield setting
    if isinstance(setting, BaseModel | dict):
        setting = list(dict(setting).values())
    if isinstance(setting, list | tuple):
        for each in setting:
            yield from _values(each)


def _foreign_modules(values: Sequence[Any]) -> Iterator[str]:
    """Where the parts that are not cflenv's, and their bases, are defined."""
    for kind in (each if isinstance(each, type) else type(each) for each in values):
        for base in kind.__mro__ if issubclass(kind, BaseModel) else ():
            if base not in BaseModel.__mro__ and not base.__module__.startswith("cflenv."):
                yield base.__module__


def _repeatable_probe(scenario: Scenario) -> dict[str, float]:
    """A part that has a generator or a memory of its own would otherwise never resume."""
    first, second = _probe(scenario), _probe(scenario)
    return {
        name: value
        for name, value in first.items()
        if np.array_equal(value, second.get(name, np.inf), equal_nan=True)
    }


def _probe(scenario: Scenario) -> dict[str, float]:
    """The mean size of all that the first rounds of a seeded episode give."""
    set_random_seed(0)
    env, measures = BatchedEnv(scenario), {}
    env.reset(0)
    for round in range(1, 1 + min(_PROBE_ROUNDS, scenario.num_rounds)):
        scores = 2 * torch.rand(1, env.num_agents, scenario.network.num_neighbors) - 1
        step = env.step(env.from_scores(scores))
        found = {"reward": step.rewards} | step.info | env.test()
        found |= {f"observed {name}": value for name, value in step.observations.items()}
        for name, value in found.items():
            measures[f"the size of {name} in round {round}"] = float(value.double().abs().mean())
    return measures


def _agree(one: float, other: float) -> bool:
    return bool(np.isclose(one, other, equal_nan=True, **_TOLERANCE))
