"""Fitting the fast score to the real attacks, and checking it on episodes that it never saw."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import least_squares

from cflenv.envs.conversion import Arrays
from cflenv.experiments.leakage.tapping import Tap, attack, some_links, tap
from cflenv.policies.baselines.trust import Oracle
from cflenv.policies.players import PolicyLike
from cflenv.privacy.dlg import choose_attacks
from cflenv.privacy.estimate import LAWS, Law
from cflenv.scenario import load_scenario

ROUNDS = (0, 1, 3, 9, 25, 51, 99)
# The other three are seldom the strongest by much, and double the time.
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


@dataclass(frozen=True)
class Trial:
    """One model and learner, attacked in several situations."""

    name: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    preset: str = "small"
    situations: Sequence[str] = ("honest links",)
    links_per_round: int = 2
    rounds: Sequence[int] = ROUNDS
    attacks: Sequence[str] | None = MAIN_ATTACKS

    def run(self, seeds: Sequence[int], *, evaluation: bool, iterations: int = 300) -> pd.DataFrame:
        """A row per link, with each attack's leakage."""
        recorded = Tap.join([self._tap(name, seeds, evaluation) for name in self.situations])
        setup = recorded.setup
        assert setup.first_layer is not None
        table, _ = attack(recorded, choose_attacks(setup, self.attacks, iterations=iterations))
        by_attack = table.pivot(index="link", columns="attack", values="leakage")
        return recorded.links.join(by_attack).assign(
            strongest=table.groupby("link")["strongest"].first(),
            trial=self.name,
            learner=setup.learner.kind,
            batch_size=setup.batch_size,
            num_units=setup.first_layer.max_units,
        )

    def _tap(self, situation: str, seeds: Sequence[int], evaluation: bool) -> Tap:
        policy, overrides = SITUATIONS[situation]
        changes = {**overrides, **self.overrides, "num_rounds": max(self.rounds) + 1}
        pick = some_links(self.rounds, self.links_per_round)
        found = tap(policy, load_scenario(self.preset, changes), seeds, pick, evaluation=evaluation)
        return Tap(found.setup, found.case, found.links.assign(situation=situation))


def learner(kind: str, batch_size: int) -> dict[str, Any]:
    """Overrides for a learner. Small batches take smaller steps, or the model dies."""
    shrink = min(batch_size / 16, 1) ** 0.5
    steps = {"sgd": {"learner.learning_rate": 0.2 * shrink}, "meta": {"learner.beta": 60 * shrink}}
    return {"learner.kind": kind, "learner.batch_size": batch_size, **steps.get(kind, {})}


def core_trials(attacks: Sequence[str] | None = None) -> Iterator[Trial]:
    for kind, size in product(LAWS, (1, 4, 16)):
        yield Trial("core", learner(kind, size), "small", tuple(SITUATIONS), 1, attacks=attacks)


def _wide(num_units: int) -> dict[str, Any]:
    """Another width, with the bandwidth to send it."""
    return {"model.hidden": [num_units], "radio.bandwidth_hz": 5200.0 * num_units}


def width_trials() -> Iterator[Trial]:
    for kind, (size, units) in product(LAWS, [(4, 8), (4, 64), (16, 50)]):
        overrides = learner(kind, size) | _wide(units)
        yield Trial(f"{units} units", overrides, links_per_round=1)


def other_trials() -> Iterator[Trial]:
    """What the fit never includes."""
    bayes, sgd = learner("bayes", 4), learner("sgd", 4)
    noise = {"privacy.clip_norm": 0.5, "privacy.noise_multiplier": 0.01}
    screened = ("random links, IID",)
    yield Trial("two hidden layers", sgd | {"model.hidden": [16, 16]})
    yield Trial("linear model", bayes | {"model.kind": "linear"})
    yield Trial("4 local steps", learner("sgd", 1) | {"learner.local_steps": 4})
    yield Trial("noise, sgd", sgd | noise)
    yield Trial("noise, bayes", bayes | noise)
    yield Trial("median", bayes | {"aggregation.kind": "median"}, situations=screened)
    yield Trial("late messages", bayes | {"clock.kind": "event"})
    yield Trial("8-bit messages", bayes | {"radio.bits_per_value": 8})
    yield Trial("collusion", bayes | {"privacy.collusion": True, "network.num_curious": 6})
    yield Trial("64 units", bayes | _wide(64))
    yield Trial("7×7 pixels", bayes | {"data.downsample": 4})
    yield Trial("28×28 pixels", bayes | {"data.downsample": 1, "radio.bandwidth_hz": 4e5})
    yield Trial("preset meta", preset="meta")
    yield Trial("preset paper", preset="paper", links_per_round=1, rounds=(0, 3, 25, 99))


def fit(links: pd.DataFrame) -> dict[str, Law]:
    """Each learner's law, by robust least squares on the strongest attack's leakage."""

    def errors(constants: np.ndarray, rows: pd.DataFrame) -> np.ndarray:
        return predict(Law(*constants), rows) - rows["strongest"].to_numpy()

    fits = {
        str(kind): least_squares(errors, [2, 2, 1, 0], loss="soft_l1", f_scale=0.1, args=(rows,))
        for kind, rows in links.groupby("learner")
    }
    return {kind: Law(*result.x.round(2).tolist()) for kind, result in fits.items()}


def predict(law: Law, rows: pd.DataFrame) -> np.ndarray:
    leakage = np.empty(len(rows))
    clarity, num_samples = torch.tensor(rows[["clarity", "num_samples"]].to_numpy(float)).T
    for num_units in rows["num_units"].unique():
        places = np.flatnonzero(rows["num_units"] == num_units)
        leakage[places] = law(clarity[places], num_samples[places], num_units)
    return leakage


def calibrate(seeds: Sequence[int] = (100, 101)) -> dict[str, Law]:
    """The constants of ``LAWS``, from training episodes."""
    trials = [*core_trials(MAIN_ATTACKS), *width_trials()]
    return fit(pd.concat([trial.run(seeds, evaluation=False) for trial in trials]))


def agreement(links: pd.DataFrame) -> pd.Series:
    """How well the fast score follows the strongest real attack on these links."""
    error = links["estimate"] - links["strongest"]
    return pd.Series(
        {
            "links": len(links),
            "real": links["strongest"].mean(),
            "estimate": links["estimate"].mean(),
            "spearman": links["estimate"].corr(links["strongest"], method="spearman"),
            "mean_absolute_error": error.abs().mean(),
        }
    )
