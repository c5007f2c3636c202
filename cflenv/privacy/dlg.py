"""Leakage as the real attacks measure it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field, field_validator
from torch import Tensor

from cflenv.common.bounds import (
    Count,
)
from cflenv.common.names import unknown
from cflenv.common.randomness import Random
from cflenv.common.tensors import take
from cflenv.common.types import Batch
from cflenv.privacy.inversion import Inversion, Reconstruction
from cflenv.privacy.quality import judge
from cflenv.privacy.score import Evidence, Privacy
from cflenv.privacy.setup import NEEDS_SAMPLES, Setup
from cflenv.privacy.tracking import Tracker
from cflenv.privacy.wiretap import Case, Recording, Wiretap


def choose_attacks(
    setup: Setup, kinds: Iterable[str] | None = None, **settings: int
) -> list[Inversion]:
    """The attacks of these kinds; by default all that apply to the model."""
    if setup.inputs is None:
        raise ValueError(NEEDS_SAMPLES)
    unfit = [
        kind
        for kind, attack in Inversion.kinds.items()
        if attack.needs_dense_layer and setup.first_layer is None
    ]
    if kinds is None:
        kinds = [kind for kind in Inversion.kinds if kind not in unfit]
    attacks = [Inversion.build({"kind": kind, **settings}) for kind in kinds]
    for attack in attacks:
        if attack.kind in unfit:
            raise ValueError(f"the attack {attack.kind!r} needs a first dense layer with biases")
    return attacks


def mount(setup: Setup, attack: Inversion, case: Case) -> tuple[Reconstruction, dict[str, Tensor]]:
    """Attack each link, and measure the result. An attack that diverged has NaN measures."""
    assert setup.inputs is not None
    counts = case.num_samples(setup)
    found = attack(setup, case.intercept, int(counts.max()))
    diverged = ~found.cost.isfinite()
    guess = Batch(found.frames[:, -1].nan_to_num(0), found.labels.nan_to_num(0))
    measures: dict[str, Tensor] = {}
    for count in counts.unique().tolist():
        links = counts == count
        pair = [
            Batch(each.inputs[links, :count], each.targets[links, :count])
            for each in (guess, case.truth)
        ]
        for name, value in judge(pair[0], pair[1], setup.inputs.mean).items():
            measures.setdefault(name, value.new_empty(len(counts)))[links] = value
    measures = {name: value.masked_fill(diverged, torch.nan) for name, value in measures.items()}
    return found, measures | {"diverged": diverged}


def strongest(leakages: Sequence[Tensor]) -> Tensor:
    """Each link's highest leakage. A link on which every attack diverged counts as 1."""
    highest = torch.stack(list(leakages)).nan_to_num(-1).amax(0)
    return highest.where(highest >= 0, 1)


@dataclass(frozen=True)
class _Known:
    recording: Recording
    last_measured: Tensor  # [networks, devices], each sender's worst leakage when last attacked


class RealAttack(Privacy):
    """Runs the real attacks on every link, inside the step."""

    kind: ClassVar[str] = "dlg"

    every: Count = 1
    """Attacks every n-th round. In between, a link counts as its sender's last measured worst."""
    attacks: tuple[str, ...] | None = None
    """Their kinds; the strongest on each link counts. Unset: all that apply to the model."""
    iterations: Annotated[int, Field(gt=0, le=100_000)] = 300
    """Of each optimizing attack."""
    restarts: Annotated[int, Field(gt=0, le=100)] = 1
    """Starts per link and attack."""
    informed: bool = True
    """False attacks the difference of two messages, as Yang's eq. 13 does."""

    @field_validator("attacks")
    @classmethod
    def _attacks_exist(cls, kinds: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if kinds == ():
            raise ValueError("name at least one attack")
        for kind in kinds or ():
            if kind not in Inversion.kinds:
                raise ValueError(unknown("attack", kind, Inversion.kinds))
        return kinds

    def start(self, setup: Setup, initial: Tensor, random: Random) -> _Known:
        self._attacks(setup)
        unmeasured = initial.new_ones(len(initial), setup.num_devices)
        return _Known(self._wiretap(setup).start(initial), unmeasured)

    def __call__(
        self, setup: Setup, known: _Known, evidence: Evidence
    ) -> tuple[list[Tensor], _Known]:
        exchanges, recording = self._wiretap(setup)(known.recording, evidence)
        due = (evidence.random.round % self.every == 0)[:, None, None]
        leakages, worst = [], torch.full_like(known.last_measured, -1)
        for tapped in exchanges:
            sender, links = tapped.view.sender, tapped.exposed & due
            leakage = take(known.last_measured, sender) * tapped.exposed
            if links.any():
                case = tapped.case(links)
                leakage[links] = strongest(
                    [mount(setup, attack, case)[1]["leakage"] for attack in self._attacks(setup)]
                )
            worst.scatter_reduce_(1, sender.flatten(1), leakage.where(links, -1).flatten(1), "amax")
            leakages.append(leakage)
        return leakages, _Known(recording, worst.where(worst >= 0, known.last_measured))

    def _attacks(self, setup: Setup) -> list[Inversion]:
        return choose_attacks(
            setup, self.attacks, iterations=self.iterations, restarts=self.restarts
        )

    def _wiretap(self, setup: Setup) -> Wiretap:
        return Wiretap(Tracker(setup, collusion=self.collusion, informed=self.informed))
