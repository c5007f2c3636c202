"""What a benchmark has to compute: a cell per scenario, variant and policy, in jobs."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from cflenv.common.torch_settings import check_torch_device
from cflenv.experiments.benchmarking.fingerprints import code_fingerprint, fingerprint
from cflenv.experiments.benchmarking.portable import PortablePolicy, PortableScenario, UserFile
from cflenv.experiments.benchmarking.runner import Job
from cflenv.experiments.benchmarking.runs import Entry, Run
from cflenv.experiments.benchmarking.variants import Grid, Variant, variants
from cflenv.experiments.common.generators import seeded_generators
from cflenv.experiments.common.labels import labelled
from cflenv.experiments.common.output import versions
from cflenv.experiments.evaluation.comparison import BASELINES
from cflenv.experiments.evaluation.episodes import measure, seed_batches
from cflenv.experiments.evaluation.saving import FORMAT_VERSION
from cflenv.experiments.tuning.search import adapt
from cflenv.policies.baselines import Baseline
from cflenv.policies.differences import differences
from cflenv.policies.players import PolicyLike, as_player
from cflenv.policies.shipped import tuned_baseline, tuned_for
from cflenv.scenario import Scenario, ScenarioLike

SUITE = ("paper", "small", "liars", "stealth", "private", "vehicular", "meta", "city")
CHALLENGE = ("matching", "crowded", "wild", "arena")
MAX_TESTS = 10_000
_TUNED_HERE = "tuned for this scenario, by this benchmark"

Policies = Mapping[str, PolicyLike] | Sequence[PolicyLike] | PolicyLike
Scenarios = Mapping[str, ScenarioLike] | Sequence[ScenarioLike] | ScenarioLike


@dataclass(frozen=True)
class Cell:
    """Where a policy has several runs, each has a cell of its own, with the same labels."""

    scenario: str
    variant: Variant
    policy: str
    run: Run
    fingerprints: dict[str, str | None]  # None stands for users' code
    # Jobs are keyed by all that their results depend on.
    tuning: dict[str, Job]  # at most one; the others then take its result as their argument
    jobs: dict[str, Callable[..., Any]]  # one per batch of seeds

    @property
    def is_reusable(self) -> bool:
        """Users' code may read any file, so no saved result of it is known to be current."""
        return None not in self.fingerprints.values()

    @property
    def labels(self) -> dict[str, str]:
        """The columns that lead each table."""
        variant = {"variant": self.variant.name, **self.variant.values}
        return {"scenario": self.scenario, **variant, "policy": self.policy}


def plan(
    policies: Policies,
    scenarios: Scenarios,
    *,
    seeds: Sequence[int],
    overrides: Mapping[str, Any] | None,
    grid: Grid | None,
    plugins: Sequence[str | os.PathLike[str]],
    baselines: bool,
    tune: bool,
    num_tests: int,
    torch_device: str = "cpu",
) -> list[Cell]:
    """Every name is checked here, before anything runs."""
    if not 1 <= num_tests <= MAX_TESTS:
        raise ValueError(f"num_tests must be from 1 to {MAX_TESTS:,}, got {num_tests}")
    check_torch_device(torch_device)
    files = [UserFile.load(path) for path in plugins]
    grid = {
        key: list(each) if isinstance(each, Iterator) else each
        for key, each in (grid or {}).items()
    }
    settings = [
        (name, variant)
        for name, scenario in _named("scenario", _spelled_out(scenarios), _scenario_name).items()
        for variant in variants(scenario, overrides, grid)
    ]
    lineup, added = _lineup(policies, baselines)
    entries = [Entry.of(name, each) for name, each in lineup.items()]
    software = FORMAT_VERSION, versions(), code_fingerprint(), torch_device
    cells = []
    for scenario_name, variant in settings:
        scenario = PortableScenario.of(variant.scenario, files)
        batches = seed_batches(variant.scenario, seeds, torch_device)
        playing = [
            (entry.label, run)
            for entry in entries
            if entry.label not in added or Baseline.kinds[entry.label].suits(variant.scenario)
            for run in entry.playing(scenario_name, variant.scenario)
        ]
        for policy_name, run in playing:
            policy = run.policy
            marks = {
                "scenario": None if scenario.has_users_code else scenario.fingerprint,
                "policy": policy.fingerprint(variant.scenario),
            }
            # Without a fingerprint, only its name tells a policy from the others.
            key = software, scenario.fingerprint, marks["policy"] or [policy_name, run.number]
            tuning: dict[str, Job] = {}
            if tune and _is_untuned(policy, variant.scenario):
                tuning[fingerprint(key)] = partial(_tune, policy, scenario, torch_device)
            jobs: dict[str, Callable[..., Any]] = {
                fingerprint(key, list(tuning), batch, num_tests): partial(
                    _play, policy, scenario, batch, num_tests, batch is batches[-1], torch_device
                )
                for batch in batches
            }
            cells.append(Cell(scenario_name, variant, policy_name, run, marks, tuning, jobs))
    return cells


def _is_untuned(policy: PortablePolicy, scenario: Scenario) -> bool:
    """Whether it is a baseline's name, for which no settings ship that were tuned here."""
    baseline = policy.baseline(scenario)
    if not (baseline and baseline.grid and isinstance(policy.policy, str)):
        return False
    origin = tuned_for(baseline.kind, scenario)
    return origin is None or bool(differences(origin, scenario))


def _tune(policy: PortablePolicy, scenario: PortableScenario, torch_device: str) -> dict[str, Any]:
    settings = scenario.open()
    with policy.open() as kind:
        return adapt(tuned_baseline(kind, settings), settings, torch_device).table()


def _play(
    policy: PortablePolicy,
    scenario: PortableScenario,
    seeds: list[int],
    num_tests: int,
    checked: bool,
    torch_device: str,
    tuned: dict[str, Any] | None = None,
) -> dict[str, dict[str, list[Any]]]:
    """The episodes and the rounds, as columns of plain values."""
    with seeded_generators(seeds[0]):
        settings = scenario.open()
        with policy.open() as opened:
            player = as_player(opened, settings)
            if tuned:
                player = replace(as_player(Baseline.build(tuned)), made_for=lambda _: _TUNED_HERE)
            results = measure(
                player, settings, seeds, num_tests, checked=checked, torch_device=torch_device
            )
    return {
        name: table.drop(columns="policy").to_dict("list") for name, table in vars(results).items()
    }


def _lineup(policies: Policies, baselines: bool) -> tuple[dict[str, PolicyLike], set[str]]:
    """The policies, and which of them are baselines that nobody named."""
    named = _named("policy", policies, _policy_name, may_be_empty=True)
    chosen = {name: each for name, each in named.items() if not _is_one_of(each, ["baselines"])}
    has_baseline = any(
        isinstance(each, Baseline) or _is_one_of(each, Baseline.kinds) for each in chosen.values()
    )
    if len(chosen) < len(named) or (baselines and not has_baseline):
        for kind in dict.fromkeys([*BASELINES, *Baseline.kinds]):
            if not _is_one_of(chosen.setdefault(kind, kind), [kind]):
                raise ValueError(f"{kind!r} is a baseline's name; give that policy another")
    if not chosen:
        raise ValueError("give at least one policy")
    return chosen, chosen.keys() - named.keys()


def _spelled_out(scenarios: Scenarios) -> Scenarios:
    if isinstance(scenarios, Mapping):
        return scenarios
    listed = scenarios if isinstance(scenarios, list | tuple) else [scenarios]
    return [name for each in listed for name in (CHALLENGE if each == "challenge" else [each])]


def _is_one_of(policy: PolicyLike, names: Iterable[str]) -> bool:
    runs = policy if isinstance(policy, list | tuple) and policy else [policy]
    return all(isinstance(each, str) and each in names for each in runs)


def _named(
    what: str, given: Any, name_of: Callable[[Any], str], may_be_empty: bool = False
) -> dict[str, Any]:
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [
            (name_of(each), each)
            for each in (given if isinstance(given, list | tuple) else [given])
        ]
    named = labelled(what, pairs)
    if not named and not may_be_empty:
        raise ValueError(f"give at least one {what}")
    return named


def _policy_name(policy: PolicyLike) -> str:
    if isinstance(policy, list | tuple | Mapping):
        raise TypeError('several runs of one policy need a label, as in {"ours": [first, second]}')
    return str(policy) if isinstance(policy, str | os.PathLike) else as_player(policy).name


def _scenario_name(scenario: ScenarioLike) -> str:
    return scenario.name if isinstance(scenario, Scenario) else str(scenario).removesuffix(".toml")
