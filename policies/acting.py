"""A policy's actions in the scenario's own action space, over any number of episodes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.action import Decision, as_actions, num_options
from cflenv.common.tensors import choose, map_tree
from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.policies.baselines import Act
from cflenv.policies.differences import differences
from cflenv.policies.players import Player, as_step
from cflenv.scenario import load_scenario

Levels = Mapping[str, float]


@dataclass
class _Cohort:
    """Networks whose episodes began together, and the policy's memory since then."""

    act: Act
    networks: np.ndarray  # [networks] of booleans


class Actor:
    """Plays ``env``'s present round, and begins anew in each network that has been reset.

    Args:
        player: Its overrides must hold in the environment.
        env: It is only read.
        levels: For a policy that gives link scores, each control's level from 0 to 1. By default
            those that do as the scenario's settings, where there are such.
    """

    def __init__(self, player: Player, env: BatchedEnv, levels: Levels | None = None) -> None:
        scenario = env.scenario
        overrides = player.overrides(scenario)
        if overrides and differences(load_scenario(scenario, overrides), scenario):
            raise ValueError(
                f"{player.name} needs settings that this environment lacks; "
                f"make it from cflenv.load_scenario(scenario, {overrides!r})"
            )
        scenario.action.check_levels(levels or {})
        usual = scenario.action.usual_levels(scenario.radio.bits_per_value)
        self.player, self.env = player, env
        self.levels = usual | dict(levels or {})
        self._cohorts: list[_Cohort] = []
        self._episodes = self._rounds = np.full(env.num_networks, -1)

    def actions(self, observations: Arrays) -> Tensor:
        """From observations ``[rows, ...]`` to actions ``[networks, agents, ...]``."""
        if isinstance(chosen := self.choices(observations), Decision):
            control = self._controls_without_level()[0]
            raise ValueError(
                f"{self.player.name} gives only link scores, and no level of the control "
                f"{control!r} does as the scenario's settings; choose one from 0 to 1, as in "
                f"levels={{{control!r}: 1.0}} or --level {control}=1"
            )
        return chosen

    def choices(self, observations: Arrays) -> Tensor | Decision:
        """As :meth:`actions`, or where no action means the same, what only ``BatchedEnv`` takes."""
        self._follow_resets()
        first, *others = self._cohorts
        chosen = self._encoded(first.act(observations))
        for cohort in others:
            # A memory has a row for every network, so each cohort is shown them all.
            theirs = self._encoded(cohort.act(observations))
            chosen = map_tree(partial(_merged, cohort.networks), theirs, chosen)
        return chosen

    def _follow_resets(self) -> None:
        found = self.env.inspect(lambda _, state: (state.random.key, state.random.round))
        episodes, rounds = (each.numpy(force=True).copy() for each in found)
        # The caller need not ask in every round, so a new episode may be past its first.
        fresh = (rounds == 0) | (rounds < self._rounds) | (episodes != self._episodes)
        self._episodes, self._rounds = episodes, rounds
        if not fresh.any():
            return
        going_on = [_Cohort(each.act, each.networks & ~fresh) for each in self._cohorts]
        going_on = [each for each in going_on if each.networks.any()]
        act = self.player.begin(self.env)
        if same := [each for each in going_on if each.act is act]:
            if hasattr(act, "reset"):
                raise ValueError(
                    f"{self.player.name}.reset() clears its memory of all networks, "
                    "so they must be reset together"
                )
            same[0].networks |= fresh
        else:
            going_on.append(_Cohort(act, fresh))
        self._cohorts = going_on

    def _encoded(self, output: Any) -> Tensor | Decision:
        env = self.env
        if isinstance(chosen := as_step(output, env), Decision):
            if self._controls_without_level():
                return chosen
            chosen = env.scenario.action.encode(chosen.scores, self.levels)
        checked = as_actions(chosen, env.action_space, env.num_networks, env.num_agents)
        is_discrete = num_options(env.action_space) is not None
        return checked.to(torch.int64 if is_discrete else torch.float32, copy=True)

    def _controls_without_level(self) -> list[str]:
        return [name for name in self.env.scenario.action.controls if name not in self.levels]


def _merged(networks: np.ndarray, theirs: Tensor, others: Tensor) -> Tensor:
    return choose(torch.tensor(networks, device=theirs.device), theirs, others)
