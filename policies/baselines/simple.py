"""Baselines without memory."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from cflenv.common.bounds import (
    Count,
    NonNegative,
    Positive,
)
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.policies.baselines.baseline import (
    Act,
    Baseline,
    first_hop,
    has_one_partner,
    scores_from_merit,
    with_full_observations,
)
from cflenv.scenario import Scenario


class NoLinks(Baseline):
    """Every device trains alone."""

    def begin(self, env: BatchedEnv) -> Act:
        return _decline_all

    def overrides(self, scenario: Scenario) -> dict[str, Any]:
        # Under any other kind of links, a device cannot refuse everyone.
        can_refuse = all(each.links.kind == "threshold" for each in scenario.cases())
        return {} if can_refuse else {"links.kind": "threshold"}


def _decline_all(observations: Arrays) -> np.ndarray:
    return -np.ones_like(observations["mutual"])


class Ranking(Baseline):
    """Asks the neighbors of highest merit."""

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        "num_links": (1, 2, 3, 4),
        "mutual_only": (True, False),
    }

    num_links: Count = 3
    """How many it asks under ``threshold`` links."""
    mutual_only: bool = True
    """Whether it passes over neighbors that cannot link back."""

    @abstractmethod
    def merit(self, observations: Arrays, env: BatchedEnv) -> np.ndarray: ...

    def begin(self, env: BatchedEnv) -> Act:
        def act(observations: Arrays) -> np.ndarray:
            eligible = (
                observations["mutual"] > 0 if self.mutual_only else observations["neighbor_id"] >= 0
            )
            merit = np.where(eligible, self.merit(observations, env), -np.inf)
            return scores_from_merit(merit, self.num_links)

        return act


class Random(Ranking):
    """Asks neighbors at random."""

    def merit(self, observations: Arrays, env: BatchedEnv) -> np.ndarray:
        k = env.scenario.network.num_neighbors
        draws = env.inspect(
            lambda _, state: state.random.uniform("random policy", env.num_agents, k)
        )
        return draws.flatten(0, 1).numpy(force=True)


class Nearest(Ranking):
    """Asks the nearest neighbors."""

    def merit(self, observations: Arrays, env: BatchedEnv) -> np.ndarray:
        return -np.linalg.norm(first_hop(observations, "position"), axis=-1)


class LowestLoss(Ranking):
    """Asks the neighbors that report the lowest loss."""

    num_links: Count = 2
    # Where few honest neighbors are mutual, asking the others is a way to ask fewer.
    mutual_only: bool = False

    def merit(self, observations: Arrays, env: BatchedEnv) -> np.ndarray:
        return -first_hop(observations, "loss")


class BestChannel(Ranking):
    """Asks the neighbors with the strongest channel."""

    def merit(self, observations: Arrays, env: BatchedEnv) -> np.ndarray:
        return observations["gain"]

    def overrides(self, scenario: Scenario) -> dict[str, Any]:
        return with_full_observations(scenario)


class Clustered(Baseline):
    """Yang's comparison: each round a head screens and averages its cluster's models."""

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        "max_members": (2, 3, 4, 6),
        "tightening": (0.0, 1.0, 2.0),
        "tolerance": (0.25, 0.5, 1.0, 2.0),
    }

    max_members: Count = 3
    """The most devices that join one head."""
    byzantine_heads: bool = True
    """Whether an attacker can be a head."""
    members_screen: bool = True
    """Whether members apply the screen to their head's reply."""
    screen: str = "balance"
    """The aggregation rule that heads use; ``"mean"`` does not screen."""
    tolerance: Positive = 1.0
    """For ``balance``: how far a model may be from the head's, in units of the head's norm."""
    tightening: NonNegative = 0.0
    """For ``balance``: over the episode, the tolerance falls by e to this power."""

    @classmethod
    def suits(cls, scenario: Scenario) -> bool:
        return not has_one_partner(scenario)

    def begin(self, env: BatchedEnv) -> Act:
        return _decline_all

    def overrides(self, scenario: Scenario) -> dict[str, Any]:
        radius = {"aggregation.gamma": self.tolerance, "aggregation.kappa": self.tightening}
        # Power cannot be chosen in clusters, and this baseline chooses none anyway.
        controls = [name for name in scenario.action.controls if name != "power"]
        return {
            **({"action.controls": controls} if scenario.action.controls else {}),
            "links.kind": "clusters",
            "links.max_members": self.max_members,
            "links.byzantine_heads": self.byzantine_heads,
            "links.members_screen": self.members_screen,
            "aggregation.kind": self.screen,
            **(radius if self.screen == "balance" else {}),
        }
