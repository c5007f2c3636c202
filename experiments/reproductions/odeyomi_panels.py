"""The panels of Odeyomi's figures: their settings, and how they are played."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from cflenv.envs.batched import BatchedEnv
from cflenv.experiments.common.statistics import bootstrap_interval
from cflenv.learning.regression import RegressionTask
from cflenv.scenario import Scenario, load_scenario
from cflenv.simulation.state import State

TOLERANCE = 0.05
"""A network has converged in the round from which its error stays at or below this."""

ERRORS = {
    "distance": lambda run: run.distance.max(-1),
    "settling": lambda run: abs(run.norm - run.norm[:, -1:].mean(-1, keepdims=True)).max(-1),
    "consensus": lambda run: np.ptp(run.norm, axis=-1),
}
"""What convergence may mean: models near ω*, or the plotted norms near their end or one another."""

STARTS = {"zero": (0, 0), "positive": (0, 1), "centered": (-1, 1), "negative": (-1, 0)}
"""The interval from which each device draws each coordinate of its first model."""

NAMES = {
    "mean": "ATC",
    "trimmed_mean": "conventional",
    "weighted_screening": "modified",
    "centerpoint": "centerpoint",
}
ROBUST = list(NAMES)[1:]


@dataclass(frozen=True)
class Panel:
    figure: int
    rule: str
    num_attackers: int
    beta: int  # the step size is beta / (gamma + t)
    paper_rounds: int | None  # None: the paper sees no convergence
    gamma: int = 0
    batch_size: int = 16
    start: str = "zero"
    self_weight: float = 0.5  # trimmed_mean sets its own

    @property
    def title(self) -> str:
        step = f"{self.beta}/({self.gamma} + t)" if self.gamma else f"{self.beta}/t"
        return f"{NAMES[self.rule]}, {self.num_attackers} Byzantine, α = {step}"

    def scenario(self, num_rounds: int) -> Scenario:
        overrides: dict[str, object] = {
            "num_rounds": num_rounds,
            "network.num_honest": 10 - self.num_attackers,
            "network.num_byzantine": self.num_attackers,
            "learner.beta": self.beta,
            "learner.gamma": self.gamma,
            "learner.batch_size": self.batch_size,
            "aggregation.kind": self.rule,
            "aggregation.max_byzantine": self.num_attackers,
        }
        if self.rule != "trimmed_mean":
            overrides["aggregation.self_weight"] = self.self_weight
        return load_scenario("odeyomi", overrides)


# Figure 3's times are as the text prints them, although they contradict its ranking.
PANELS = [
    *(Panel(1, "mean", attackers, 1, rounds) for attackers, rounds in enumerate([9, None, None])),
    *(Panel(2, rule, 1, 1, rounds) for rule, rounds in zip(ROBUST, (27, 16, 11), strict=True)),
    *(Panel(3, rule, 2, 1, rounds) for rule, rounds in zip(ROBUST, (16, 28, 12), strict=True)),
    *(Panel(4, rule, 2, 2, rounds) for rule, rounds in zip(ROBUST, (42, 29, 20), strict=True)),
]


@dataclass(frozen=True)
class Run:
    """The honest devices after each round, ``[seeds, rounds, honest]``."""

    panel: Panel
    norm: np.ndarray
    distance: np.ndarray
    regret: np.ndarray

    def rounds(self, error: str = "distance", tolerance: float = TOLERANCE) -> np.ndarray:
        """Each seed's time to converge; one past the last round if it does not."""
        outside = ~(ERRORS[error](self) <= tolerance)
        return (outside * np.arange(1, outside.shape[1] + 1)).max(-1) + 1

    @property
    def converged(self) -> float:
        return float((self.rounds() <= self.distance.shape[1]).mean())

    @property
    def regret_per_round(self) -> np.ndarray:
        return np.diff(self.regret.mean((0, 2)), prepend=0)


def faster(rounds: np.ndarray, other_rounds: np.ndarray) -> bool:
    """Whether the 95% interval of the gap, on the same seeds, is below 0."""
    return bootstrap_interval(rounds - other_rounds)[1] < 0


def play_panel(panel: Panel, seeds: range, num_rounds: int) -> Run:
    env = BatchedEnv(panel.scenario(num_rounds), len(seeds), evaluation=True)
    env.reset(seeds)
    state, task = _with_own_starts(env, *STARTS[panel.start]), env.simulation.devices.task
    assert isinstance(task, RegressionTask)
    # The graph is fixed, so scores play no part.
    scores = torch.zeros(len(seeds), env.num_agents, env.scenario.network.num_neighbors)
    rounds = []
    for _ in range(num_rounds):
        state, _ = env.simulation.step(state, scores)
        models = state.update.start
        distance = (models - task.best_initializer).norm(dim=-1)
        regret = task.regret(state.device_data, env.num_honest, state.random.round)
        rounds.append(torch.stack([models.norm(dim=-1), distance, regret]))
    return Run(panel, *torch.stack(rounds, 2).numpy())


def _with_own_starts(env: BatchedEnv, low: float, high: float) -> State:
    """Repeats the first training from a model per device, where a scenario has one for all."""
    state, devices = env.world, env.simulation.devices
    models = low + (high - low) * state.random.uniform("own start", *state.update.start.shape[1:])
    batch = devices.draw(state.device_data, state.random)
    return replace(state, update=devices.train(models, batch, state.random))
