"""What a device is paid for a round."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from cflenv.common.bounds import (
    Fraction,
    NonNegative,
    Positive,
)
from cflenv.common.losses import MAX_LOSS, capped
from cflenv.common.settings import Part


@dataclass(frozen=True)
class Costs:
    """How a round went for each agent, ``[networks, agents]``."""

    loss: Tensor  # after aggregation; may be NaN or infinite
    lateness: Tensor  # over its links, each up to 1, which is also what a dropped link counts
    leakage: Tensor | None  # to the worst receiver; None where it is not scored
    power: Tensor  # in units of p_max, in the phase that took most
    energy: Tensor  # in units of p_max · Γ
    unanswered: Tensor  # its requests that no link came of


class Reward(Part):
    """Gives named, finite terms, whose sum is the reward."""

    loss_on: Literal["validation", "local"] = "validation"
    """Where the loss is taken. On non-IID data, ``"local"`` pays a device to isolate itself."""

    @abstractmethod
    def __call__(self, costs: Costs) -> dict[str, Tensor]: ...


class Yang(Reward):
    """Yang's eq. 19, with every term bounded, and optional terms for energy and requests."""

    max_loss: Positive = MAX_LOSS
    """Bound on the loss term. A bound near ln 10 would make poisoning look like isolation."""
    delay_weight: NonNegative = 0.5
    """λ, per dropped link, or per link that is late by Γ or more."""
    privacy_weight: NonNegative = 1.0
    """ϱ, per unit of leakage past ``max_leakage``."""
    max_leakage: Fraction = 0.5
    """Sets τ* = (1 − max_leakage) · τ_blind."""
    power_weight: NonNegative = 0.5
    """ξ, for power past p_max, in units of p_max and up to 1."""
    energy_weight: NonNegative = 0.0
    """For energy, in units of p_max · Γ and up to 2."""
    request_weight: NonNegative = 0.0
    """Per request that is not answered, for which a device waits in vain."""

    def __call__(self, costs: Costs) -> dict[str, Tensor]:
        terms = {
            "loss": -capped(costs.loss, self.max_loss),
            "delay": -self.delay_weight * costs.lateness,
            "power": -self.power_weight * (costs.power - 1).clamp(0, 1),
            "energy": -self.energy_weight * costs.energy.clamp(max=2),
        }
        if self.request_weight:
            terms["requests"] = -self.request_weight * costs.unanswered
        if costs.leakage is not None:
            terms["privacy"] = -self.privacy_weight * (costs.leakage - self.max_leakage).clamp(
                min=0
            )
        return terms
