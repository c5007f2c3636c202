"""The links on which the fast score is fitted, and those on which it is checked."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count, islice, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cflenv.envs.conversion import Arrays
from cflenv.experiments.leakage.tapping import Tap, attack, some_links, tap
from cflenv.policies.baselines.trust import Oracle
from cflenv.policies.players import PolicyLike
from cflenv.privacy.dlg import choose_attacks
from cflenv.privacy.law import LAWS
from cflenv.scenario import load_scenario

# The other three more than double the time, and add under 0.01 unless the learner is `sgd`.
MAIN_ATTACKS = ("analytic", "factorization", "overcomplete", "inverting_gradients")


class EveryOtherRound:
    """Asks its three nearest neighbors in odd rounds, and nobody in even ones."""

    def reset(self) -> None:
        self.round = -1

    def __call__(self, observations: Arrays) -> np.ndarray:
        self.round += 1
        asks = observations["mutual"].cumsum(-1) <= 3
        return np.where(asks & (self.round % 2 == 1), 1.0, -1.0)


Situation = tuple[PolicyLike, Mapping[str, Any]]
SITUATIONS: dict[str, Situation] = {
    "honest links": (Oracle(), {}),
    "every other round": (EveryOtherRound(), {"aggregation.kind": "balance"}),
    "clusters": ("clustered", {}),
    "random links, IID": ("random", {"aggregation.kind": "balance", "partition.kind": "iid"}),
    "poisoned": ("lowest_loss", {"attack.reported_loss": "forged"}),
}


class Sample(NamedTuple):
    """Which links of a situation are attacked."""

    rounds: Sequence[int]
    num_episodes: int
    links_per_round: int


# Leakage in the first rounds depends on the initial weights, so those rounds take more episodes.
_OPENING, _REST = (0, 1, 2, 3, 6, 9), (15, 25, 41, 61, 81, 99)
MANY = Sample(_OPENING, 4, 1), Sample(_REST, 2, 2)
FEW = Sample(_OPENING, 2, 1), Sample(_REST, 1, 2)


@dataclass(frozen=True)
class Trial:
    """One model and learner, attacked in several situations."""

    name: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    preset: str = "small"
    situations: Sequence[str] = ("honest links",)
    samples: Sequence[Sample] = FEW

    def run(self, seeds: Iterator[int], *, evaluation: bool, iterations: int = 300) -> pd.DataFrame:
        """A row per link, with each attack's leakage. Every episode takes the next of ``seeds``."""
        parts = product(self.situations, self.samples)
        recorded = Tap.join([self._tap(*part, seeds, evaluation) for part in parts])
        setup = recorded.setup
        assert setup.first_layer is not None
        kinds = None if setup.learner.kind == "sgd" else MAIN_ATTACKS
        table, _ = attack(recorded, choose_attacks(setup, kinds, iterations=iterations))
        by_attack = table.pivot(index="link", columns="attack", values="leakage")
        return recorded.links.join(by_attack).assign(
            strongest=table.groupby("link")["strongest"].first(),
            trial=self.name,
            learner=setup.learner.kind,
            batch_size=setup.batch_size,
            num_units=setup.first_layer.max_units,
        )

    def _tap(self, situation: str, sample: Sample, seeds: Iterator[int], evaluation: bool) -> Tap:
        policy, overrides = SITUATIONS[situation]
        found = tap(
            policy,
            load_scenario(self.preset, {**overrides, **self.overrides}),
            list(islice(seeds, sample.num_episodes)),
            some_links(sample.rounds, sample.links_per_round),
            evaluation=evaluation,
            num_rounds=max(sample.rounds) + 1,
        )
        return Tap(found.setup, found.case, found.links.assign(situation=situation))


def run(trials: Iterable[Trial], *, evaluation: bool, iterations: int = 300) -> pd.DataFrame:
    """The links of all trials. No two episodes share a seed, so that their luck averages out."""
    seeds = count()
    links = [trial.run(seeds, evaluation=evaluation, iterations=iterations) for trial in trials]
    return pd.concat(links, ignore_index=True)


def learner(kind: str, batch_size: int) -> dict[str, Any]:
    """Overrides for a learner. Small batches take smaller steps, or the model dies."""
    shrink = min(batch_size / 16, 1) ** 0.5
    steps = {"sgd": {"learner.learning_rate": 0.2 * shrink}, "meta": {"learner.beta": 60 * shrink}}
    return {"learner.kind": kind, "learner.batch_size": batch_size, **steps.get(kind, {})}


def core_trials(batch_sizes: Iterable[int]) -> Iterator[Trial]:
    for size, kind in product(batch_sizes, LAWS):
        # Large batches take longest to attack, and their links differ least.
        samples = MANY if size <= 12 else FEW
        yield Trial("core", learner(kind, size), situations=tuple(SITUATIONS), samples=samples)


def width_trials(
    shapes: Iterable[tuple[int, int]], kinds: Iterable[str] = LAWS, samples: Sequence[Sample] = FEW
) -> Iterator[Trial]:
    """Of pairs of a width and a batch size."""
    situations = "honest links", "random links, IID"
    for (units, size), kind in product(shapes, kinds):
        overrides = learner(kind, size) | _wide(units)
        yield Trial(f"{units} units", overrides, situations=situations, samples=samples)


def _wide(num_units: int) -> dict[str, Any]:
    """Another width, with the bandwidth to send it."""
    return {"model.hidden": [num_units], "radio.bandwidth_hz": 5200.0 * num_units}


def fitted_trials() -> Iterator[Trial]:
    yield from core_trials((1, 2, 4, 8, 16, 32, 64))
    yield from width_trials([(8, 4), (64, 2), (64, 8), (50, 32)])
    # This learner gains most from width.
    yield from width_trials([(32, 8), (64, 16)], ["bayes"], MANY)


def checked_trials() -> Iterator[Trial]:
    """Mostly of batch sizes that lie between the fitted ones."""
    yield from core_trials((1, 3, 4, 6, 12, 24, 48))
    yield from width_trials([(32, 6), (64, 12)])
    yield from _variations()


def _variations() -> Iterator[Trial]:
    """What the fit never includes."""
    bayes, sgd = learner("bayes", 4), learner("sgd", 4)
    noise = {"privacy.clip_norm": 0.5, "privacy.noise_multiplier": 0.01}
    screened = ("random links, IID",)
    yield Trial("preset private", preset="private", samples=MANY)
    yield Trial("full learning rate", sgd | {"learner.learning_rate": 0.2}, samples=MANY)
    yield Trial("two hidden layers", sgd | {"model.hidden": [16, 16]})
    yield Trial("linear model", bayes | {"model.kind": "linear"})
    yield Trial("4 local steps", learner("sgd", 1) | {"learner.local_steps": 4})
    yield Trial("noise, sgd", sgd | noise)
    yield Trial("noise, bayes", bayes | noise)
    yield Trial("median", bayes | {"aggregation.kind": "median"}, situations=screened)
    yield Trial("late messages", bayes | {"clock.kind": "event"})
    yield Trial("8-bit messages", bayes | {"radio.bits_per_value": 8})
    yield Trial("collusion", bayes | {"privacy.collusion": True, "network.num_curious": 6})
    yield Trial("7×7 pixels", bayes | {"data.downsample": 4})
    yield Trial("28×28 pixels", bayes | {"data.downsample": 1, "radio.bandwidth_hz": 4e5})
    yield Trial("preset meta", preset="meta")
    yield Trial("preset paper", preset="paper", samples=[Sample((0, 3, 25, 99), 2, 1)])
