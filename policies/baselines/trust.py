"""Baselines that remember how each neighbor has behaved."""

from abc import abstractmethod
from functools import cache
from itertools import count
from typing import Any, ClassVar

import numpy as np
import torch

from cflenv.common.bounds import (
    Count,
    Fraction,
    NonNegative,
    Positive,
    Real,
)
from cflenv.common.losses import MAX_LOSS
from cflenv.common.neighbor_table import NeighborTable
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.observation import missed_rounds
from cflenv.policies.baselines.baseline import (
    Act,
    Baseline,
    first_hop,
    has_one_partner,
    scores_from_merit,
    with_full_observations,
)
from cflenv.policies.budget import affordable, cost_factors_by_row
from cflenv.scenario import Scenario
from cflenv.simulation import Simulation, State

_REFUSED = -1e6
_MAX_REMEMBERED = 128


def _count_messages(
    table: NeighborTable, observations: Arrays, good: np.ndarray, round: int, discount: float
) -> tuple[NeighborTable, np.ndarray, np.ndarray]:
    """Adds last round's messages to each neighbor's discounted counts: of all, and of good ones."""
    neighbor, linked, passed = (
        torch.tensor(each)[None]
        for each in (observations["neighbor_id"], observations["linked"], good)
    )
    notes = table.read(neighbor)
    kept = discount ** (round - notes["heard_round"])
    counts = {
        "heard": notes["heard"] * kept + linked,
        "good": notes["good"] * kept + passed * linked,
    }
    table = table.write(neighbor, linked > 0, counts | {"heard_round": torch.tensor(round)})
    return table, counts["heard"][0].numpy(), counts["good"][0].numpy()


class Remembering(Baseline):
    """Asks the neighbors of highest merit, as many as its power budget allows."""

    num_links: Count = 4
    """The most that it asks."""
    budget: Positive = 1.0
    """The share of p_max that it would need if all of them accepted."""
    max_distance: Fraction = 0.6
    """A message counts as good if it was nearer than this, and as far as the rule accepted it."""
    discount: Fraction = 0.95
    """What is left of a count after a round."""
    loss_margin: Positive = 2.0
    """It refuses a neighbor whose latest or usual loss is this far above the lowest around."""
    gain_weight: NonNegative = 1.0
    """What the observed `gain` adds to a neighbor's merit."""

    @abstractmethod
    def merit(self, observations: Arrays, heard: np.ndarray, good: np.ndarray) -> np.ndarray: ...

    def suspects(self, observations: Arrays, env: BatchedEnv) -> np.ndarray:
        """The neighbors to refuse, whatever their merit."""
        lowest = np.where(observations["mask"] > 0, observations["loss"], 1).min(-1, keepdims=True)
        # Now and then random weights score well on a skewed batch, but they do not keep it up.
        usual = observations["usual_loss"]
        usual_lowest = np.where(observations["neighbor_id"] >= 0, usual, 1).min(-1, keepdims=True)
        excess = np.maximum(first_hop(observations, "loss") - lowest, usual - usual_lowest)
        return excess * MAX_LOSS > self.loss_margin

    def grid_for(self, scenario: Scenario) -> dict[str, tuple[Any, ...]]:
        idle = ("max_distance", "discount", "min_trust")
        grid, has_attackers = super().grid_for(scenario), scenario.network.num_byzantine
        return {name: each for name, each in grid.items() if has_attackers or name not in idle}

    def overrides(self, scenario: Scenario) -> dict[str, Any]:
        return with_full_observations(scenario)

    def begin(self, env: BatchedEnv) -> Act:
        size = env.scenario.network.num_devices, _MAX_REMEMBERED
        rows, rounds = torch.empty(1, env.num_networks * env.num_agents), count()
        table = NeighborTable.blank(rows, *size, {"heard": 0.0, "good": 0.0})
        # The episodes, and so their radios, are yet to be drawn.
        factors = cache(lambda: cost_factors_by_row(env)[:, : self.num_links] / self.budget)

        def act(observations: Arrays) -> np.ndarray:
            nonlocal table
            good = observations["verdict"] * (observations["distance"] < self.max_distance)
            table, heard, good = _count_messages(
                table, observations, good, next(rounds), self.discount
            )
            merit = self.merit(observations, heard, good)
            merit = merit + self.gain_weight * observations["gain"]
            # Where a device must ask some suspects, those with the lowest loss are the safest.
            suspect = self.suspects(observations, env) * (1 + observations["usual_loss"])
            # A request that cannot be answered is harmless, so it ranks above a suspect.
            merit = np.where(
                observations["mutual"] > 0, merit + 2 * _REFUSED * suspect, _REFUSED / 2
            )
            rating, power = torch.tensor(merit), torch.tensor(observations["power"])
            chosen = affordable(rating, rating > _REFUSED / 4, power, factors()).numpy()
            return scores_from_merit(merit - _REFUSED * chosen, chosen.sum(-1, keepdims=True))

        return act


_SHARED_GRID = {
    "loss_margin": (1.0, 1.5, 2.0, 3.0, 5.0),
    "num_links": (1, 2, 3, 4, 5),
    "budget": (0.3, 1.0, 3.0),
    "max_distance": (0.3, 0.6, 1.0),
    "gain_weight": (0.0, 1.0, 4.0),
}


class Trust(Remembering):
    """A heuristic on trust, channel and privacy together.

    It refuses neighbors whose messages were mostly bad, and prefers a strong channel and someone
    it has not heard lately, who knows less of its model and has more to tell.
    """

    grid: ClassVar[dict[str, tuple[Any, ...]]] = _SHARED_GRID | {
        "min_trust": (0.0, 0.3, 0.5),
        "novelty_weight": (-1.0, 0.0, 1.0, 4.0),
        "discount": (0.8, 0.95, 1.0),
        "rest_share": (0.0, 0.5),
    }

    min_trust: Fraction = 0.3
    """The share of good messages below which a neighbor is refused. A stranger starts at 0.75."""
    novelty_weight: Real = 1.0
    """What the observed `recency` takes from a neighbor's merit."""
    rest_share: Fraction = 0.0
    """The share of rounds, evenly spread, in which no device asks anyone: nothing then leaks."""

    def merit(self, observations: Arrays, heard: np.ndarray, good: np.ndarray) -> np.ndarray:
        trust = (good + 0.375) / (heard + 0.5)
        merit = trust - self.novelty_weight * observations["recency"]
        return merit + _REFUSED * (trust < self.min_trust)

    def begin(self, env: BatchedEnv) -> Act:
        ask = super().begin(env)

        def act(observations: Arrays) -> np.ndarray:
            round = np.rint(observations["progress"] * env.scenario.num_rounds)
            resting = round * self.rest_share % 1 < self.rest_share
            scores = ask(observations)
            return np.where(resting, (scores - 1) / 2, scores)

        return act


class Rotation(Trust):
    """As ``trust``, but it lets some rounds pass before it asks the same neighbor again."""

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        "pause_rounds": (1, 2, 4, 8),
        "repeat_from_links": (2, 3, 33),
    } | Trust.grid

    pause_rounds: Count = 4
    """For how many rounds after a neighbor's message it does not ask that neighbor."""
    repeat_from_links: Count = 33
    """After a round with this many links, it may. No device has 33."""

    def merit(self, observations: Arrays, heard: np.ndarray, good: np.ndarray) -> np.ndarray:
        is_recent = missed_rounds(torch.tensor(observations["recency"])) < self.pause_rounds
        had_few = observations["linked"].sum(-1, keepdims=True) < self.repeat_from_links
        return super().merit(observations, heard, good) + _REFUSED * (is_recent.numpy() & had_few)


class Bandit(Remembering):
    """Discounted UCB: each neighbor is an arm, which pays for a good message."""

    grid: ClassVar[dict[str, tuple[Any, ...]]] = _SHARED_GRID | {
        "exploration": (0.1, 0.3, 1.0),
        "discount": (0.8, 0.95, 1.0),
    }

    exploration: NonNegative = 0.3
    """The factor on the confidence bound."""

    @classmethod
    def suits(cls, scenario: Scenario) -> bool:
        return not has_one_partner(scenario)

    def merit(self, observations: Arrays, heard: np.ndarray, good: np.ndarray) -> np.ndarray:
        pulls = heard + 0.01
        bonus = self.exploration * np.sqrt(np.log(2 + heard.sum(-1, keepdims=True)) / pulls)
        bound = good / pulls + bonus
        # An arm whose most hopeful estimate is under a half is not worth a link.
        return np.minimum(bound, 3) + _REFUSED * (bound < 0.5)


class Oracle(Trust):
    """Knows the attackers and never asks them. Among the rest it chooses as ``trust`` does."""

    grid: ClassVar[dict[str, tuple[Any, ...]]] = {
        key: Trust.grid[key]
        for key in ("num_links", "budget", "gain_weight", "novelty_weight", "rest_share")
    }

    min_trust: Fraction = 0.0

    @classmethod
    def suits(cls, scenario: Scenario) -> bool:
        # There the planner is the privileged reference.
        return not has_one_partner(scenario)

    def suspects(self, observations: Arrays, env: BatchedEnv) -> np.ndarray:
        def neighbors(simulation: Simulation, state: State) -> torch.Tensor:
            of_agents = state.neighbors.device[:, : env.num_agents]
            return simulation.agent_rows(state).from_devices(of_agents)

        return env.inspect(neighbors).flatten(0, 1).numpy(force=True) >= env.num_honest
