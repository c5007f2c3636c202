"""What every attack is given, and the hooks through which it acts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import BeforeValidator, ValidationInfo
from torch import Tensor

from cflenv.attacks.moves import Moves, View
from cflenv.common.bounds import (
    Count,
    Positive,
    WholeNumber,
)
from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.types import Batch, Codec, Inbox, LocalData, Outcome, Update

# TOML reads a bare `true` as a boolean.
Report = Annotated[Literal["true", "forged"], BeforeValidator(lambda v: "true" if v is True else v)]

# Mixing all honest messages for each attacker would take time in devices².
_NUM_MIXED = 8

Anchor = Literal["victim", "own"]

Probe = Callable[[Inbox], Outcome]
"""Runs the victims' real rule, with their real memory, on an inbox; it changes nothing."""


@dataclass(frozen=True)
class Knowledge:
    """What the attackers know: every model, as the literature allows them."""

    # [networks, learners, values]. The attackers' rows follow the honest ones, if they train, and
    # hold what honest devices in their places would send.
    messages: Tensor
    start: Tensor  # the same before the last local training
    present: Tensor  # [networks, devices]
    num_honest: int
    num_byzantine: int
    codec: Codec
    random: Random
    local_data: LocalData  # of the victims, but not the batches that their rules draw
    anchor: Anchor = "victim"
    poisoned: Update | None = None  # of the attackers alone, if they also train on poisoned data
    moves: Moves | None = None  # of this round, if attackers are agents

    @property
    def honest(self) -> Tensor:
        return self.messages[:, : self.num_honest]

    @cached_property
    def benign(self) -> Tensor:
        """The attackers' messages if they were honest, ``[networks, byzantine, values]``.

        One that does not train has its own mixture of some honest messages, as gossip would give.
        """
        if self.messages.shape[1] > self.num_honest:
            return self.messages[:, self.num_honest :]
        mixed = self.messages[:, :_NUM_MIXED]
        shares = self.random.uniform("mixture", self.num_byzantine, mixed.shape[1])
        return shares.div_(shares.sum(-1, keepdim=True)) @ mixed

    @property
    def own(self) -> Tensor:
        """The models that the attackers trained, on the data that :meth:`Attack.poison` gave."""
        if self.poisoned is None:
            return self.benign
        return self.disguised(self.codec.weights(self.poisoned.message))

    @cached_property
    def weights(self) -> Tensor:
        """The weights in ``messages``."""
        return self.codec.weights(self.messages)

    @cached_property
    def start_weights(self) -> Tensor:
        return self.codec.weights(self.start)

    @cached_property
    def counted(self) -> Tensor:
        """The honest devices that statistics cover: those present, or all if there is none."""
        present = self.present[:, : self.num_honest]
        return present | ~present.any(1, keepdim=True)

    def mean(self, values: Tensor) -> Tensor:
        """Over the counted devices: ``[networks, learners, n]`` to ``[networks, 1, n]``."""
        shares = self.counted / self.counted.sum(1, keepdim=True)
        return shares[:, None].to(values.dtype) @ values[:, : self.num_honest]

    def deviation(self, values: Tensor) -> Tensor:
        """The sample standard deviation, like :meth:`mean`; 0 for a single device."""
        count = self.counted.sum(1)[:, None, None]
        squares = (values[:, : self.num_honest] - self.mean(values)).square_()
        return (self.mean(squares) * (count / (count - 1).clamp(min=1))).sqrt_()

    def disguised(self, weights: Tensor) -> Tensor:
        """A message per attacker that holds ``weights``, with the precisions of its benign one."""
        return self.codec.with_weights(self.benign, weights.expand(-1, self.num_byzantine, -1))


class Attack(Part):
    """Drives all Byzantine devices. While it is not active they behave honestly."""

    reported_loss: Report = "true"
    """``"true"``: what its model scores on its data. ``"forged"``: as an honest device's. The
    sketch in its beacon is likewise of its message, or of a benign model."""
    reported_verdicts: Report = "true"
    """Where beacons relay links' records, ``"forged"`` reverses its verdicts on its neighbors."""
    reported_samples: Positive = 1.0
    """Where a rule weighs by samples, attackers claim so many times as many as they hold."""
    links: Literal["all", "policy"] = "all"
    """``"all"``: attackers accept every link and ignore the power budget. ``"policy"``: each is an
    agent, which the policy drives without knowing that it is compromised."""
    anchor: Anchor = "victim"
    """Whose model, as it was before the last local training, a forged update is added to."""
    start_round: WholeNumber = 0
    """The first round of the attack, counting from 0."""
    active_rounds: Count = 1
    """Length of each burst of the attack."""
    quiet_rounds: WholeNumber = 0
    """Rounds of honest behavior between bursts."""

    blatant: ClassVar[bool] = False
    """Whether its messages owe nothing to any model, so that no honest one could disguise them."""
    has_moves: ClassVar[bool] = False
    """Whether attackers are agents, which :meth:`see` and :meth:`move` before links form."""

    @property
    def trains(self) -> bool:
        """Whether each attacker must keep the model that an honest device in its place would."""
        intermittent = self.start_round > 0 or self.quiet_rounds > 0
        return intermittent or self.links == "policy" or not self.blatant

    @property
    def poisons(self) -> bool:
        """Whether attackers train a second model, on the result of :meth:`poison`."""
        return type(self).poison is not Attack.poison

    @property
    def tailors(self) -> bool:
        return type(self).tailor is not Attack.tailor

    @property
    def reads_data(self) -> bool:
        """Whether it uses ``knowledge.local_data``. It has to say so, so that ε stays true."""
        return False

    @property
    def refuses_accomplices(self) -> bool:
        """Whether attackers keep one another's poison out of their benign models.

        One that the policy drives does not know whom to refuse, and a clean anchor would heal the
        victims.
        """
        return self.links == "all" and self.anchor == "victim" and not self.has_moves

    def active(self, round: Tensor) -> Tensor:
        since = round - self.start_round
        return (since >= 0) & (
            since % (self.active_rounds + self.quiet_rounds) < self.active_rounds
        )

    def see(self, view: View) -> Tensor:
        """What each attacker observes of each neighbor, ``[networks, byzantine, k, sights]``."""
        raise NotImplementedError

    def move(self, sights: Tensor) -> Tensor:
        """Its move toward each, ``[networks, byzantine, k, parts]``."""
        raise NotImplementedError

    def poison(self, batch: Batch, input_shape: tuple[int, ...], random: Random) -> Batch:
        """The batch that attackers train on in place of this one."""
        return batch

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        """Each attacker's message, ``[networks, byzantine, values]``, made before links form."""
        return knowledge.own

    def tailor(self, knowledge: Knowledge, inbox: Inbox, attacked: Tensor, probe: Probe) -> Inbox:
        """The learners' inbox, with messages made for each victim in the ``attacked`` slots.

        New messages are added to the end of the pool. Like those of :meth:`broadcast`, they then
        get their sender's privacy noise and rounding.
        """
        return inbox

    def metrics(
        self, outputs: Callable[[Tensor], Tensor], test: Batch, input_shape: tuple[int, ...]
    ) -> dict[str, Tensor]:
        """The attack's own results per honest device, given their models' ``outputs`` on inputs."""
        return {}

    def check(self, num_weights: int) -> None:
        """Raise ``ValueError`` if the attack cannot work on a model of this size."""


def nested(given: Any, info: ValidationInfo) -> Attack:
    """Builds an attack that is a setting of another, from its kind or its table."""
    table = {"kind": given} if isinstance(given, str) else given
    attack = Attack.build(table, info.context) if isinstance(table, Mapping) else table
    if not isinstance(attack, Attack):
        raise ValueError(f"expected the kind or the table of an attack, got {given!r}")
    if attack.has_moves:
        raise ValueError(f"{attack.kind!r} cannot be part of another attack; mix them with [vary]")
    for key in sorted(Attack.shared_keys):
        if getattr(attack, key) != Attack.model_fields[key].default:
            raise ValueError(f"{key} holds for the attack as a whole: set attack.{key}")
    return attack


class NoAttack(Attack):
    """The control: the Byzantine devices learn and send as honest ones do."""

    kind: ClassVar[str] = "none"

    def active(self, round: Tensor) -> Tensor:
        return torch.zeros_like(round, dtype=torch.bool)
