"""Many networks behind one ``reset`` and ``step``, in tensors."""

import operator
import secrets
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from torch import Tensor

from cflenv.action import Decision, as_actions, as_scores
from cflenv.common.randomness import episode_key
from cflenv.common.tensors import T, map_tree
from cflenv.common.torch_settings import standard_settings
from cflenv.privacy import Evidence
from cflenv.scenario import ScenarioLike, load_scenario
from cflenv.simulation import Simulation, State
from cflenv.simulation.ground_truth import central_state, state_space
from cflenv.simulation.sensing import observe

Observations = dict[str, Tensor]
Seeds = int | Sequence[int | None] | None


class Step(NamedTuple):
    observations: Observations  # [networks, agents, ...]
    rewards: Tensor  # [networks, agents]
    truncated: Tensor  # [networks]; episodes never terminate
    info: dict[str, Tensor]  # [networks, agents]


class BatchedEnv:
    """Networks that advance together, each on its own seed. It never resets by itself.

    Attributes:
        num_agents: The devices of each network that a policy drives.
        num_honest: Those that count in results.
        observation_space: Of one device.
        action_space: Of one device, as the scenario's ``action`` sets it.
        state_space: Of one network's :meth:`state`.
        bandwidth_hz: W, whether the scenario sets it or it follows the model.
        decision: What the actions of the last step meant.
        evidence: The updates and deliveries of the last step.
    """

    @standard_settings()
    def __init__(
        self,
        scenario: ScenarioLike = "small",
        num_networks: int = 1,
        *,
        torch_device: str | torch.device = "cpu",
        evaluation: bool = False,
    ) -> None:
        """With ``evaluation``, seeds name episodes that no other environment ever plays."""
        if operator.index(num_networks) < 1:
            raise ValueError(f"num_networks must be at least 1, got {num_networks}")
        self.scenario = load_scenario(scenario)
        self.simulation = Simulation(self.scenario, torch.device(torch_device), num_networks)
        self.num_networks = num_networks
        self.evaluation = evaluation
        self.bandwidth_hz = self.simulation.physical_layer.radio.bandwidth_hz
        network = self.scenario.network
        self.num_agents, self.num_honest = self.scenario.num_agents, network.num_honest
        self.observation_space = spaces.Dict(
            list(self.scenario.observation.space(network.num_neighbors).items())
        )
        self.action_space = self.scenario.action.space(network.num_neighbors)
        self.state_space = state_space(self.scenario)
        self.decision: Decision | None = None
        self.evidence: Evidence | None = None
        self._state: State | None = None
        self._seeds: list[int | None] = [None] * num_networks
        self._num_episodes = [0] * num_networks
        # Counted on the host, so that a step need not wait for the GPU to learn that it is over.
        self._rounds = np.zeros(num_networks, np.int64)

    @standard_settings()
    def reset(self, seed: Seeds = None, mask: Any = None) -> Observations:
        """Start new episodes.

        Args:
            seed: One per network, or ``s`` for ``s, s + 1, ...``. A network with no seed goes on
                to the next episode of the seed that it has, or else to a random one.
            mask: Which networks to reset, ``[networks]``. By default all.
        """
        chosen = np.ones(self.num_networks, bool) if mask is None else self._checked_mask(mask)
        seeds, keys = self._checked_seeds(seed), []
        for network in np.flatnonzero(chosen):
            if (new_seed := seeds[network]) is not None:
                self._seeds[network], self._num_episodes[network] = new_seed, 0
            # Drawn anew each time, or copies of an unseeded environment would play alike.
            own_seed = self._seeds[network]
            entropy = secrets.randbits(63) if own_seed is None else own_seed
            keys.append(
                episode_key(entropy, self._num_episodes[network], evaluation=self.evaluation)
            )
            self._num_episodes[network] += 1
        if chosen.all():
            self._state = self.simulation.start(keys)
        elif keys:
            rows = torch.tensor(np.flatnonzero(chosen), device=self.simulation.torch_device)
            fresh = self.simulation.start(keys)
            self._state = map_tree(lambda old, new: old.index_copy(0, rows, new), self.world, fresh)
        self._rounds[chosen] = 0
        return self.inspect(observe)

    @standard_settings()
    def step(self, actions: Any) -> Step:
        """Play a round, on actions ``[networks, agents, ...]`` or on :meth:`from_scores`.

        Scores outside [-1, 1] count as they are. When an episode ends, ``info`` also holds the
        results of :meth:`test`.
        """
        state = self.world
        if self.finished.any():
            raise ResetNeeded("the episode is over: call reset() before step()")
        self.decision = decision = self._decoded(actions)
        self.evidence = None  # The step can then reuse its memory.
        self._state, result = self.simulation.step(state, decision.scores, decision.controls)
        self._rounds += 1
        self.evidence = result.evidence
        info = result.info | self.test() if self.finished.any() else result.info
        truncated = self._state.random.round >= self.scenario.num_rounds
        return Step(self.inspect(observe), result.reward, truncated, info)

    def from_scores(self, scores: Any) -> Decision:
        """Link scores ``[networks, agents, k]`` as this round's actions, whatever their kind.

        Any controls take the scenario's settings.
        """
        mutual = self.simulation.mutual(self.world)
        scores = as_scores(scores, tuple(mutual.shape)).to(mutual.device)
        return self.scenario.action.from_scores(scores, mutual)

    def action_masks(self) -> Tensor:
        """Which options can have an effect, ``[networks, agents, options]``."""
        return self.scenario.action.masks(self.simulation.mutual(self.world))

    @standard_settings()
    def test(self) -> dict[str, Tensor]:
        """The honest models' results on test data after the last aggregation."""
        return self.simulation.test(self.world)

    @standard_settings()
    def state(self) -> Tensor:
        """Ground truth for a central critic, a row per network; see docs/environment.md."""
        return self.inspect(central_state)

    def inspect(self, read: Callable[[Simulation, State], T]) -> T:
        """What ``read`` finds in the present state: tensors with a row per network."""
        return read(self.simulation, self.world)

    @property
    def world(self) -> State:
        """The simulation's whole state. Read it; do not change it."""
        if self._state is None:
            raise ResetNeeded("call reset() before using the environment")
        return self._state

    @property
    def finished(self) -> np.ndarray:
        """Which networks have played their last round."""
        return self._rounds >= self.scenario.num_rounds

    def _decoded(self, actions: Any) -> Decision:
        if isinstance(actions, Decision):
            return actions
        checked = as_actions(actions, self.action_space, self.num_networks, self.num_agents)
        k = self.scenario.network.num_neighbors
        return self.scenario.action.decode(checked.to(self.simulation.torch_device), k)

    def _checked_mask(self, mask: Any) -> np.ndarray:
        chosen = torch.as_tensor(mask).cpu().numpy()
        if chosen.dtype != bool or chosen.shape != (self.num_networks,):
            raise ValueError(f"the reset mask must be {self.num_networks} booleans, got {mask!r}")
        if self._state is None and not chosen.all():
            raise ResetNeeded("the first reset() must include every network")
        return chosen

    def _checked_seeds(self, seed: Seeds) -> list[int | None]:
        if seed is None:
            return [None] * self.num_networks
        given: Any = seed
        seeds = list(given) if np.ndim(given) else [given + n for n in range(self.num_networks)]
        whole = all(
            each is None or (isinstance(each, int | np.integer) and each >= 0) for each in seeds
        )
        if len(seeds) != self.num_networks or not whole:
            raise ValueError(
                f"seed must be a non-negative integer, or {self.num_networks} of them, got {seed!r}"
            )
        return seeds


batched_env = BatchedEnv
