"""A policy's runs, such as a method's training seeds, and which of them play a scenario."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from cflenv.experiments.benchmarking.portable import PortablePolicy
from cflenv.experiments.common.labels import printable
from cflenv.policies.baselines import Baseline
from cflenv.policies.differences import differences, spelled_out
from cflenv.policies.players import PRETRAINED, PolicyLike, as_player
from cflenv.scenario import Scenario

SWEEP_MARK, SWEEP_TABLE = ".sweep", "sweep.csv"


@dataclass(frozen=True)
class Run:
    number: int  # among those of its policy
    source: str | None  # the name or path that it was given by
    policy: PortablePolicy

    @property
    def baseline_name(self) -> str | None:
        return self.source if self.source in Baseline.kinds and not self.policy.checkpoint else None

    @cached_property
    def origin(self) -> Scenario | None:
        with self.policy.open() as opened:
            return as_player(opened).origin()


@dataclass(frozen=True)
class Entry:
    """All that was given under one label."""

    label: str
    runs: dict[str | None, list[Run]]  # by the scenario's name, or under None for all

    @classmethod
    def of(cls, label: str, given: PolicyLike) -> Self:
        """``given`` is a policy, a sweep's folder, a list of those, or such lists by scenario."""
        lists: dict[str | None, PolicyLike] = {None: given}
        if isinstance(given, Mapping):
            lists = {printable(name): each for name, each in given.items()}
        known: dict[object, Run] = {}
        runs: dict[str | None, list[Run]] = {}
        for scenario, listed in lists.items():
            found = list(_flattened(listed))
            chosen: dict[object, Run] = {}
            for each in found:
                source = printable(each) if isinstance(each, str | os.PathLike) else None
                run = Run(len(known), source, PortablePolicy.of(each))
                # A copy of a run would pass for a second one that agrees with it.
                files = run.policy.checkpoint
                identity = tuple(files.values()) if files else source or id(each)
                if identity in chosen:
                    raise ValueError(f"{source or 'a run'} is given twice for the policy {label}")
                if len(found) > 1 and (isinstance(each, Baseline) or run.baseline_name):
                    raise ValueError(f"{label} is given twice, but a baseline has no training runs")
                chosen[identity] = known.setdefault(identity, run)
            runs[scenario] = list(chosen.values())
        return cls(label, runs)

    def playing(self, name: str, scenario: Scenario) -> list[Run]:
        """Of runs that were trained on different scenarios, those of the nearest one."""
        if not (runs := self.runs.get(name, self.runs.get(None))):
            raise ValueError(f"the policy {self.label} has no run for the scenario {name}")
        origins = {run.number: run.origin for run in runs if len(runs) > 1 and run.origin}
        distances = {key: len(differences(each, scenario)) for key, each in origins.items()}
        nearest = [key for key in origins if distances[key] == min(distances.values())]
        for key in nearest:
            if different := differences(origins[key], origins[nearest[0]]):
                raise ValueError(
                    f"some runs of {self.label} were trained with {spelled_out(different)} and "
                    f"others not, and both are as near to {name}; give them labels of their own"
                )
        return [run for run in runs if run.number in nearest or run.number not in origins]


def _flattened(given: PolicyLike) -> Iterator[PolicyLike]:
    is_path = isinstance(given, str | os.PathLike) and given not in (*Baseline.kinds, PRETRAINED)
    if isinstance(given, list | tuple):
        for each in given:
            yield from _flattened(each)
    elif is_path and any(os.path.exists(Path(given, name)) for name in (SWEEP_MARK, SWEEP_TABLE)):
        yield from _swept(Path(given))
    else:
        yield given


def _swept(folder: Path) -> list[Path]:
    """A mean over the runs that happened to finish would mislead."""
    table = pd.read_csv(folder / SWEEP_TABLE) if (folder / SWEEP_TABLE).exists() else {}
    if "checkpoint" not in table or "error" in table:
        raise ValueError(f"the sweep in {folder} is unfinished or has failed runs; repeat it")
    # The folder may have moved since.
    return [folder / Path(each).name for each in table["checkpoint"]]
