"""Several attacks in one scenario."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal

import torch
from pydantic import BeforeValidator, Field
from torch import Tensor

from cflenv.attacks.attack import Attack, Knowledge, Probe, nested
from cflenv.attacks.poisoning import LabelFlip
from cflenv.attacks.topology import Dissensus
from cflenv.attacks.updates import Alie, Ipm
from cflenv.common.randomness import Random
from cflenv.common.tensors import choose, map_tree, take
from cflenv.common.types import Batch, Inbox


class Mixed(Attack):
    """Gives different attacks to different attackers, or to different episodes."""

    attacks: Annotated[
        tuple[Annotated[Attack, BeforeValidator(nested)], ...], Field(min_length=1, max_length=32)
    ] = (Alie(), Ipm(), Dissensus(), LabelFlip())
    """Each is a kind, or a table with a kind and its own settings."""
    per: Literal["attacker", "episode"] = "attacker"
    """Each episode draws one. The attackers take the attacks in turn from there, or all take it."""

    @property
    def poisons(self) -> bool:
        return any(attack.poisons for attack in self.attacks)

    def poison(self, batch: Batch, input_shape: tuple[int, ...], random: Random) -> Batch:
        mixed, choice = batch, self._choice(random, batch.inputs.shape[1])
        for index, attack in enumerate(self.attacks):
            if (poisoned := attack.poison(batch, input_shape, random)) is not batch:
                mixed = map_tree(partial(choose, choice == index), poisoned, mixed)
        return mixed

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        choice = self._choice(knowledge.random, knowledge.present.shape[1])
        choice = choice[:, knowledge.num_honest :]
        messages = self.attacks[0].broadcast(knowledge)
        for index, attack in enumerate(self.attacks[1:], 1):
            messages = choose(choice == index, attack.broadcast(knowledge), messages)
        return messages

    def tailor(self, knowledge: Knowledge, inbox: Inbox, attacked: Tensor, probe: Probe) -> Inbox:
        choice = take(self._choice(knowledge.random, knowledge.present.shape[1]), inbox.sender)
        for index, attack in enumerate(self.attacks):
            inbox = attack.tailor(knowledge, inbox, attacked & (choice == index), probe)
        return inbox

    def metrics(
        self, outputs: Callable[[Tensor], Tensor], test: Batch, input_shape: tuple[int, ...]
    ) -> dict[str, Tensor]:
        results = [attack.metrics(outputs, test, input_shape) for attack in self.attacks]
        return {name: value for result in results for name, value in result.items()}

    @property
    def reads_data(self) -> bool:
        return any(attack.reads_data for attack in self.attacks)

    def check(self, num_weights: int) -> None:
        for attack in self.attacks:
            attack.check(num_weights)

    def _choice(self, random: Random, num_devices: int) -> Tensor:
        """The attack of each device, were it Byzantine, ``[networks, devices]``."""
        first = random.at_round(0).integers("mixed attack", len(self.attacks), 1)
        turn = torch.arange(num_devices, device=first.device) * (self.per == "attacker")
        return (first + turn) % len(self.attacks)
