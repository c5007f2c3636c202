"""Many networks behind one ``reset`` and ``step``, in tensors."""

import operator
import secrets
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from torch import Tensor

from cflenv.action import Decision, as_actions, as_scores
from cflenv.common.randomness import episode_key
from cflenv.common.torch_settings import check_torch_device, standard_settings
from cflenv.privacy import Evidence
from cflenv.scenario import Scenario, ScenarioLike, load_scenario
from cflenv.simulation import Simulation, State
from cflenv.simulation.bandwidth import sized_radio
from cflenv.simulation.calibration import calibrated
from cflenv.simulation.ground_truth import central_state, state_space
from cflenv.simulation.groups import Group, Groups
from cflenv.simulation.sensing import observe
from cflenv.vary import Episode, Split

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
        decision: What the actions of the last step meant.
        evidence_by_group: The updates and deliveries of the last step, for each of ``groups``.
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
        self.torch_device = check_torch_device(torch_device)
        self._split = Split(self.scenario, evaluation)
        self._simulations = [
            Simulation(case.scenario, self.torch_device, num_networks, case.own_keys)
            for case in self._split.cases
        ]
        for simulation in self._simulations:
            if simulation.scenario.privacy.needs_calibration(simulation.protocol):
                simulation.protocol = calibrated(simulation)
        self.num_networks = num_networks
        self.evaluation = evaluation
        network = self.scenario.network
        self.num_agents, self.num_honest = self.scenario.num_agents, network.num_honest
        self.observation_space = spaces.Dict(
            list(self.scenario.observation.space(network.num_neighbors).items())
        )
        self.action_space = self.scenario.action.space(network.num_neighbors)
        self.state_space = state_space(self.scenario)
        self.decision: Decision | None = None
        self.evidence_by_group: list[Evidence] = []
        self._groups: Groups | None = None
        self._episodes: dict[int, Episode[Scenario]] = {}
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
        seeds, keys = self._checked_seeds(seed), {}
        for network in np.flatnonzero(chosen).tolist():
            if (new_seed := seeds[network]) is not None:
                self._seeds[network], self._num_episodes[network] = new_seed, 0
            # Drawn anew each time, or copies of an unseeded environment would play alike.
            own_seed = self._seeds[network]
            entropy = secrets.randbits(63) if own_seed is None else own_seed
            keys[network] = episode_key(
                entropy, self._num_episodes[network], evaluation=self.evaluation
            )
            self._num_episodes[network] += 1
        if keys:
            fresh = self._started(keys)
            self._groups = Groups(fresh) if chosen.all() else self.groups.restarted(fresh)
        self._rounds[chosen] = 0
        return self.inspect(observe)

    @standard_settings()
    def step(self, actions: Any) -> Step:
        """Play a round, on actions ``[networks, agents, ...]`` or on :meth:`from_scores`.

        Scores outside [-1, 1] count as they are. When an episode ends, ``info`` also holds the
        results of :meth:`test`.
        """
        groups = self.groups
        if self.finished.any():
            raise ResetNeeded("the episode is over: call reset() before step()")
        self.decision = decision = self._decoded(actions)
        self.evidence_by_group = []  # The step can then reuse its memory.
        played = [
            group.simulation.step(group.state, own.scores, own.controls)
            for group, own in zip(groups.members, groups.split(decision), strict=True)
        ]
        states, results = zip(*played, strict=True)
        self._groups = groups.advanced(states)
        self._rounds += 1
        self.evidence_by_group = [result.evidence for result in results]
        rewards = groups.joined([result.reward for result in results])
        info = groups.joined_results([result.info for result in results])
        info = info | self.test() if self.finished.any() else info
        rounds = groups.joined([state.random.round for state in states])
        return Step(self.inspect(observe), rewards, rounds >= self.scenario.num_rounds, info)

    def from_scores(self, scores: Any) -> Decision:
        """Link scores ``[networks, agents, k]`` as this round's actions, whatever their kind.

        Any controls take the scenario's settings.
        """
        mutual = self.inspect(Simulation.mutual)
        scores = as_scores(scores, tuple(mutual.shape)).to(mutual.device)
        return self.scenario.action.from_scores(scores, mutual)

    def action_masks(self) -> Tensor:
        """Which options can have an effect, ``[networks, agents, options]``."""
        return self.scenario.action.masks(self.inspect(Simulation.mutual))

    @standard_settings()
    def test(self) -> dict[str, Tensor]:
        """The honest models' results on test data after the last aggregation."""
        groups = self.groups
        return groups.joined_results([each.simulation.test(each.state) for each in groups.members])

    @standard_settings()
    def state(self) -> Tensor:
        """Ground truth for a central critic, a row per network; see docs/environment.md."""
        return self.inspect(central_state)

    def inspect[T](self, read: Callable[[Simulation, State], T]) -> T:
        """What ``read`` finds in the present state: tensors with a row per network.

        It is called for each of :attr:`groups`, and must give all of them the same shapes.
        """
        return self.groups.inspect(read)

    def revise[T](self, change: Callable[[State, T], State], rows: T) -> None:
        """Replace each group's state by what ``change`` makes of it and its networks' ``rows``."""
        pairs = zip(self.groups.members, self.groups.split(rows), strict=True)
        self._groups = self.groups.advanced([change(group.state, own) for group, own in pairs])

    def drawn(self) -> list[dict[str, Any]]:
        """What ``[vary]`` drew for each network; ``"scenario"`` is the place in a list of them."""
        return [deepcopy(episode.drawn) for episode in self._present_episodes()]

    @property
    def bandwidth_hz(self) -> Any:
        """W, as set or as it follows the model. Under ``[vary]``, an array with each episode's."""
        if not self.scenario.vary:
            return self.simulation.physical_layer.radio.bandwidth_hz
        radios = (
            sized_radio(each.scenario, self._simulations[each.case].devices.num_weights)
            for each in self._present_episodes()
        )
        return np.array([radio.bandwidth_hz for radio in radios])

    @property
    def groups(self) -> Groups:
        """The networks, by the simulation that plays them. Without ``[vary]`` there is one."""
        if self._groups is None:
            raise ResetNeeded("call reset() before using the environment")
        return self._groups

    @property
    def simulation(self) -> Simulation:
        """The one that plays a lone network, or else the first; :meth:`inspect` reaches all."""
        is_alone = self.num_networks == 1 and self._groups is not None
        return self.groups.members[0].simulation if is_alone else self._simulations[0]

    @property
    def world(self) -> State:
        """The simulation's whole state. Read it; do not change it."""
        self._check_one_group("world")
        return self.groups.members[0].state

    @property
    def evidence(self) -> Evidence | None:
        """The updates and deliveries of the last step."""
        self._check_one_group("evidence")
        return next(iter(self.evidence_by_group), None)

    @property
    def finished(self) -> np.ndarray:
        """Which networks have played their last round."""
        return self._rounds >= self.scenario.num_rounds

    def _started(self, keys: dict[int, int]) -> tuple[Group, ...]:
        """New episodes for the networks that have keys."""
        by_case: dict[int, list[int]] = {}
        for network, key in keys.items():
            self._episodes[network] = self._split.draw(key)
            by_case.setdefault(self._episodes[network].case, []).append(network)
        groups = []
        for case, networks in sorted(by_case.items()):
            simulation = self._simulations[case]
            scenarios = [self._episodes[network].scenario for network in networks]
            state = simulation.start([keys[network] for network in networks], scenarios)
            groups.append(
                Group(simulation, torch.tensor(networks, device=self.torch_device), state)
            )
        return tuple(groups)

    def _present_episodes(self) -> list[Episode[Scenario]]:
        if not self._episodes:
            raise ResetNeeded("call reset() first: each episode draws its settings as it starts")
        return list(self._episodes.values())

    def _check_one_group(self, attribute: str) -> None:
        # Refusing only when the draws happen to differ would fail at random.
        if len(self._simulations) > 1 and self.num_networks > 1:
            raise AttributeError(
                f"[vary] splits these networks into groups, so there is no one {attribute}; "
                "use inspect(), or a single network"
            )

    def _decoded(self, actions: Any) -> Decision:
        if isinstance(actions, Decision):
            return actions
        checked = as_actions(actions, self.action_space, self.num_networks, self.num_agents)
        k = self.scenario.network.num_neighbors
        return self.scenario.action.decode(checked.to(self.torch_device), k)

    def _checked_mask(self, mask: Any) -> np.ndarray:
        chosen = torch.as_tensor(mask).cpu().numpy()
        if chosen.dtype != bool or chosen.shape != (self.num_networks,):
            raise ValueError(f"the reset mask must be {self.num_networks} booleans, got {mask!r}")
        if self._groups is None and not chosen.all():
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
