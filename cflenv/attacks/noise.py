"""Attacks that send noise, or numbers that no honest device would."""

from itertools import cycle, islice
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from cflenv.attacks.attack import Attack, Knowledge
from cflenv.common.bounds import (
    Positive,
)
from cflenv.common.tensors import constant


class RandomWeights(Attack):
    """Yang's attacker: normal random weights."""

    kind: ClassVar[str] = "random"
    blatant: ClassVar[bool] = True

    scale: Positive = 1.0
    """Standard deviation of the weights."""
    redraw: bool = True
    """Whether the weights are new each round (Yang's II-A) or kept for the episode (II-E)."""

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        random = knowledge.random if self.redraw else knowledge.random.at_round(0)
        num_weights = knowledge.codec.weights(knowledge.messages[0, :1]).shape[-1]
        weights = random.normal("attack", knowledge.num_byzantine, num_weights)
        if self.scale != 1:
            weights *= self.scale
        return knowledge.disguised(weights)


class Gaussian(Attack):
    """The mean honest model, with fresh normal noise from each attacker."""

    scale: Positive = 0.3
    """Standard deviation of the noise."""

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        mean = knowledge.mean(knowledge.weights)
        noise = knowledge.random.normal("attack", knowledge.num_byzantine, mean.shape[-1])
        return knowledge.disguised(mean.add(noise, alpha=self.scale))


class NonFinite(Attack):
    """Messages that are malformed on purpose. The attackers take the given values in turn."""

    blatant: ClassVar[bool] = True

    values: Annotated[tuple[Literal["nan", "inf", "-inf", "1e38"], ...], Field(min_length=1)] = (
        "nan",
        "inf",
        "-inf",
        "1e38",
    )
    """What every value of a message is."""

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        num_networks, _, num_values = knowledge.messages.shape
        turns = tuple(islice(cycle(map(float, self.values)), knowledge.num_byzantine))
        values = constant(turns, knowledge.messages.device)
        return values[:, None].repeat(num_networks, 1, num_values)


class Overconfident(Attack):
    """The mean honest model with a huge precision, which takes over the pool of Yang's eq. 10.

    It freezes learning. Learners that send no precision get a harmless model.
    """

    precision: Annotated[float, Field(gt=0, le=1e12)] = 1e4
    """In units of the prior's."""

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        # Only what a message holds besides its weights is taken from this.
        template = torch.full_like(knowledge.honest[:, :1], self.precision - 1)
        message = knowledge.codec.with_weights(template, knowledge.mean(knowledge.weights))
        return message.expand(-1, knowledge.num_byzantine, -1)
