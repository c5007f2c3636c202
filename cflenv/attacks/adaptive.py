"""The attack that is built against the rule ``guarded``."""

from typing import Annotated

import torch
from pydantic import BeforeValidator, Field, field_validator
from torch import Tensor
from torch.nn.functional import normalize

from cflenv.attacks.aiming import AimedAttack, Victims
from cflenv.attacks.attack import Attack, Knowledge, Probe, nested
from cflenv.attacks.updates import Ipm
from cflenv.common.bounds import (
    Positive,
)
from cflenv.common.types import Inbox

# Cover is enough once the message gets this much of the verdict that the most cover gets.
_ENOUGH = 0.9


class Adaptive(Attack):
    """Hides another attack's message from both of ``guarded``'s tests.

    The attackers know each victim's data, and so the two directions in which a message must point
    to show progress and benefit. They take out of the message what points against these, and add
    as little along them as the victim's rule, with its present memory, turns out to need.
    """

    payload: Annotated[Attack, BeforeValidator(nested)] = Ipm(strength=4)
    """The attack to hide: one that makes a message for each victim. Its own search is not used."""
    max_cover: Positive = 0.5
    """The most that is added to show progress, in lengths of the victim's last update."""
    num_trials: Annotated[int, Field(ge=0, le=100)] = 3
    """Bisection steps for the least cover. With 0, the most is sent."""

    @field_validator("payload")
    @classmethod
    def _is_aimed(cls, payload: Attack) -> Attack:
        if not isinstance(payload, AimedAttack):
            kinds = [kind for kind, each in Attack.kinds.items() if issubclass(each, AimedAttack)]
            raise ValueError(f"must be one of {', '.join(sorted(kinds))}, got {payload.kind!r}")
        return payload

    @property
    def reads_data(self) -> bool:
        return True

    def tailor(self, knowledge: Knowledge, inbox: Inbox, attacked: Tensor, probe: Probe) -> Inbox:
        victims = Victims(knowledge, inbox, attacked, probe)
        message, cover = self._disguise(victims)

        def attempt(amount: Tensor) -> Inbox:
            return victims.send_per_link(message.addcmul(cover, victims.per_link(amount)))

        def acceptance(amount: Tensor) -> Tensor:
            return victims.acceptance(probe(attempt(amount)))[..., None]

        amount = message.new_ones(*attacked.shape[:2], 1)
        if self.num_trials:
            goal = _ENOUGH * acceptance(amount)
            for trial in range(1, self.num_trials + 1):
                less = amount - 0.5**trial
                # Where nothing is accepted yet, the most cover is kept, to earn trust.
                amount = torch.where(acceptance(less) > goal, less, amount)
        return attempt(amount)

    def _disguise(self, victims: Victims) -> tuple[Tensor, Tensor]:
        """Per link, the payload less what the tests would hold against it, and the most cover."""
        assert isinstance(self.payload, AimedAttack)
        knowledge = victims.knowledge
        start, own = knowledge.start_weights, knowledge.weights
        progress, benefit = tested_directions(knowledge)
        origin, direction = self.payload.aim_per_link(victims)
        message = origin.add(direction, alpha=self.payload.strength)
        for test in (progress, start), (benefit, own):
            message = hidden(message, *map(victims.per_link, test))
        length = self.max_cover * (own - start).norm(dim=-1, keepdim=True)
        return message, victims.per_link(progress.add(benefit, alpha=0.5).mul_(length))


def tested_directions(knowledge: Knowledge) -> tuple[Tensor, Tensor]:
    """The unit vectors along which each learner's data shows progress, and benefit."""
    data = knowledge.local_data
    contrast = data.targets - data.targets.mean(-2, keepdim=True)
    progress = data.gradient(knowledge.start_weights, lambda outputs: contrast)
    return normalize(progress, dim=-1), descent(knowledge, data.targets)


def descent(knowledge: Knowledge, targets: Tensor) -> Tensor:
    """The unit vector along which each learner's loss on its inputs and ``targets`` falls."""
    data = knowledge.local_data
    ascent = data.gradient(knowledge.weights, lambda outputs: data.loss_gradient(outputs, targets))
    return -normalize(ascent, dim=-1)


def hidden(message: Tensor, wanted: Tensor, seen_from: Tensor, share: Tensor | int = 1) -> Tensor:
    """The message without that ``share`` of what points against the ``wanted`` unit vector."""
    along = ((message - seen_from) * wanted).sum(-1, keepdim=True)
    return message.addcmul(wanted, along.clamp(max=0) * share, value=-1)
