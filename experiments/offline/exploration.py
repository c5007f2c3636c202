"""Random actions in place of a policy's, so that recorded data covers more than it would try."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cflenv.action import num_options
from cflenv.envs.batched import BatchedEnv


class Exploration:
    """Each agent acts at random with probability ``epsilon``. An episode's seed sets its draws."""

    def __init__(self, env: BatchedEnv, seeds: Sequence[int], epsilon: float) -> None:
        self.env, self.epsilon = env, epsilon
        self._generators = [np.random.default_rng(seed) for seed in seeds]

    def __call__(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The actions to take, and which agents' are random, ``[networks, agents]``."""
        explores = self._uniform(1)[..., 0] < self.epsilon
        actions = actions.clone()
        actions[explores] = self._random_actions().reshape(actions.shape)[explores]
        return actions, explores

    def _random_actions(self) -> Tensor:
        space = self.env.action_space
        if (counts := num_options(space)) is None:
            return 2 * self._uniform(*space.shape or ()) - 1
        # The largest of equal draws picks evenly among the options that are not masked.
        draws = self._uniform(int(counts.sum())).where(self.env.action_masks(), -1)
        entries = draws.split_with_sizes(counts.reshape(-1).tolist(), -1)
        return torch.stack([each.argmax(-1) for each in entries], -1)

    def _uniform(self, *shape: int) -> Tensor:
        draws = [
            each.random((self.env.num_agents, *shape), np.float32) for each in self._generators
        ]
        return torch.from_numpy(np.stack(draws))
