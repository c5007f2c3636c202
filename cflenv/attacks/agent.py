"""Attackers that choose their moves, and trained ones on disk."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pydantic import ValidationInfo, field_validator, model_validator
from torch import Tensor

from cflenv.attacks.aiming import Victims
from cflenv.attacks.attack import Attack, Knowledge, Probe
from cflenv.attacks.forging import forged
from cflenv.attacks.moves import MOVE, SIGHTS, Level, View
from cflenv.common.names import unknown
from cflenv.common.perceptron import Perceptron, Trained
from cflenv.common.settings import locate
from cflenv.common.types import Inbox

SHIPPED = Path(__file__).with_name("trained")
_DEFAULTS = {"all": "vs_guarded", "local": "local_vs_guarded"}


class Agent(Attack):
    """Each round, each attacker chooses whom to ask, what to report, and what to send to whom."""

    attacker: str | None = None
    """The name of a trained attacker that ships, or a folder from ``cflenv exploit``. Unset:
    ``parallel_env`` makes the attackers agents, and elsewhere ``vs_guarded`` or its local
    counterpart plays."""
    knows: Level | None = None
    """``"local"``: what the attackers' own devices hold and receive. ``"all"``: also every honest
    model, its data and its verdicts. Unset: what the attacker was trained with, or else all."""

    has_moves: ClassVar[bool] = True

    @field_validator("attacker", mode="before")
    @classmethod
    def _locate(cls, given: object, info: ValidationInfo) -> object:
        if not isinstance(given, str | os.PathLike) or given in shipped_attackers():
            return given
        name = os.fspath(given)
        if not (path := locate(name, info)).exists() and Path(name).name == name:
            raise ValueError(unknown("attacker", name, shipped_attackers()))
        return str(path)

    @model_validator(mode="after")
    def _fits(self) -> Self:
        if self.attacker and self.knows not in (None, level := level_of(self._trained)):
            raise ValueError(
                f"knows is {self.knows!r}, but {self.attacker} is trained for {level!r}"
            )
        return self

    @cached_property
    def _trained(self) -> Trained:
        return load_attacker(self.attacker or _DEFAULTS[self.level])

    @property
    def level(self) -> Level:
        return level_of(self._trained) if self.attacker else self.knows or "all"

    @property
    def reads_data(self) -> bool:
        return self.level == "all"

    def see(self, view: View) -> Tensor:
        return view.sights(self.level)

    def move(self, sights: Tensor) -> Tensor:
        return self._trained.network(sights)

    def tailor(self, knowledge: Knowledge, inbox: Inbox, attacked: Tensor, probe: Probe) -> Inbox:
        moves, first = knowledge.moves, knowledge.num_honest
        assert moves is not None
        receiver = torch.arange(attacked.shape[1], device=attacked.device)[:, None].expand_as(
            attacked
        )
        chosen = moves.toward((inbox.sender - first).clamp(min=0), receiver)["attack"] > 0
        victims = Victims(knowledge, inbox, attacked & chosen, probe)
        victim, attacker = victims.ends
        parts = moves.toward(attacker - first, victim)
        move = {name: part[..., None] for name, part in parts.items()}
        return victims.send_per_link(forged(victims, move, self.level))


def shipped_attackers() -> list[str]:
    """The names that ``attack.attacker`` takes besides folders."""
    return sorted(file.parent.name for file in SHIPPED.glob("*/attacker.json"))


def load_attacker(name: str) -> Trained:
    folder = SHIPPED / name if name in shipped_attackers() else Path(name)
    return Trained.load(folder, "attacker", list(SIGHTS.values()), MOVE)


def save_network(network: Perceptron, folder: Path, origin: dict[str, Any]) -> None:
    """Save a network from one neighbor's sights to the move toward it."""
    by_width = {len(sights): sights for sights in SIGHTS.values()}
    Trained(network, by_width[len(network.layers[0]) - 1], MOVE, origin).save(folder, "attacker")


def level_of(attacker: Trained) -> Level:
    return "all" if len(attacker.inputs) == len(SIGHTS["all"]) else "local"
