"""What a baseline is, and the pieces that several are made of."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from cflenv.common.settings import Part
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.scenario import Scenario

Act = Callable[[Arrays], Any]
"""From observations ``[rows, ...]`` to scores ``[rows, k]``."""


class Baseline(Part):
    """A fixed policy, which may also replace parts of the scenario.

    One that is asked for by name gets the settings from ``grid`` of the nearest preset.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {}

    @abstractmethod
    def begin(self, env: BatchedEnv) -> Act:
        """The function that plays the episodes that ``env`` is about to start."""

    def overrides(self, scenario: Scenario) -> dict[str, Any]:
        return {}

    def grid_for(self, scenario: Scenario) -> dict[str, tuple[Any, ...]]:
        """The part of ``grid`` that can matter in the scenario."""
        idle = ["num_links", "mutual_only"] if has_one_partner(scenario) else []
        return {name: values for name, values in self.grid.items() if name not in idle}

    @classmethod
    def suits(cls, scenario: Scenario) -> bool:
        """Whether it is among the baselines that a benchmark of the scenario plays by default."""
        return True


def has_one_partner(scenario: Scenario) -> bool:
    return scenario.action.kind == "choice"


def scores_from_merit(merit: np.ndarray, num_links: int | np.ndarray) -> np.ndarray:
    """Scores in the order of ``merit``, of which the first ``num_links`` are positive."""
    place = np.argsort(np.argsort(-merit, kind="stable"))
    return ((num_links - 0.5 - place) / np.maximum(merit.shape[-1], num_links)).astype(np.float32)


def first_hop(observations: Arrays, key: str) -> np.ndarray:
    """A node feature of the neighbors that actions address."""
    return observations[key][:, 1 : 1 + observations["mutual"].shape[-1]]


def with_full_observations(scenario: Scenario) -> dict[str, Any]:
    """For policies that need more than Yang's features. This does not change the dynamics."""
    return {"observation.kind": "full"} if scenario.observation.kind in ("yang", "bare") else {}
