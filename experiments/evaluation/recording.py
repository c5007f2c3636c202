"""A few networks' observations, kept to be shown to their policy again."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from cflenv.envs.batched import BatchedEnv
from cflenv.envs.conversion import Arrays
from cflenv.policies.baselines import Act
from cflenv.policies.players import Player, checked_output

_NUM_ROWS = 32
_MAX_ROUNDS = 500  # of a longer episode, evenly spread ones are kept
# Each replay scales these by a few more bits, so that no policy recalls them from an earlier one.
_NUDGED, _NUDGE = ("loss", "position"), 2**-21

Replay = Iterator[np.ndarray]
"""Scores or other actions ``[rows, entries]``, round by round."""


class Recording:
    """It is made by playing :attr:`watched` in place of the player, from the first batch."""

    def __init__(self, player: Player) -> None:
        self.watched = replace(player, begin=self._begin)
        self.scores: list[np.ndarray] = []
        self._player = player
        self._observations: list[Arrays] = []
        self._replay_numbers = count(1)

    @property
    def rows(self) -> np.ndarray:
        """``[networks, agents]``"""
        return np.arange(len(self.scores[0])).reshape(-1, self.env.num_agents)

    def replay(self, rows_by_round: Iterable[np.ndarray], places: np.ndarray) -> Replay:
        """Begin the policy anew, give it these rows, and yield its scores at ``places``."""
        act, nudge = self._player.begin(self.env), 1 - next(self._replay_numbers) * _NUDGE
        for observations, rows in zip(self._observations, rows_by_round, strict=False):
            seen = {key: each[rows] for key, each in observations.items()}
            for key in _NUDGED:
                seen[key] *= nudge
            yield self._array(act(seen), len(rows))[places]

    def _begin(self, env: BatchedEnv) -> Act:
        act = self._player.begin(env)
        if self.scores:
            return act
        self.env, self.num_networks = env, max(_NUM_ROWS // env.num_agents, 2)
        kept = slice(self.num_networks * env.num_agents)
        every, rounds = math.ceil(env.scenario.num_rounds / _MAX_ROUNDS), count()

        def recording(observations: Arrays) -> object:
            if next(rounds) % every:
                return act(observations)
            self._observations.append(
                {key: each[kept].copy() for key, each in observations.items()}
            )
            actions = act(observations)
            self.scores.append(self._array(actions, env.num_networks * env.num_agents)[kept].copy())
            return actions

        return recording

    def _array(self, actions: object, num_rows: int) -> np.ndarray:
        return checked_output(actions, self.env, num_rows).reshape(num_rows, -1).numpy(force=True)
