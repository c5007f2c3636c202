"""An actor-critic on edges, for stock Stable-Baselines3."""

from collections.abc import Sequence
from copy import copy
from typing import Any, Self

import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import CombinedExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from cflenv.common.torch_settings import standard_settings
from cflenv.policies.distributions import NeighborScores
from cflenv.policies.edge.distributions import (
    Partner,
    Partners,
    action_kind,
    action_space_for,
    control_levels,
)
from cflenv.policies.edge.graphs import Inputs, Observed, readable
from cflenv.policies.edge.network import EdgeNetwork

EDGE_PPO_SETTINGS: dict[str, Any] = {
    "n_steps": 10,
    "batch_size": 800,
    "n_epochs": 2,
    "learning_rate": 2e-3,
    "gamma": 0.8,
    "gae_lambda": 0.5,
    "ent_coef": 0.005,
    "vf_coef": 0.1,
}
"""Keyword arguments for ``PPO`` and ``RecurrentPPO``, tuned on ``matching`` with 16 networks."""

_NEEDED = {"loss", "mutual", "neighbor_id"}


class EdgeActorCritic(ActorCriticPolicy):
    """What the policies with and without memory share."""

    memory_width = 0

    @standard_settings()
    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        width: int = 32,
        num_exchanges: int = 3,
        observations: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        offered = observation_space.spaces if isinstance(observation_space, spaces.Dict) else {}
        self.observations = readable(observations or offered)
        if missing := sorted(_NEEDED - (offered.keys() & self.observations)):
            raise ValueError(
                f"an edge policy needs a dict of observations with {', '.join(missing)}: "
                "remove the wrapper that flattens or filters them"
            )
        if "n_critics" in kwargs or kwargs.get("use_sde"):
            raise ValueError("an edge policy has no Q-network and no state-dependent exploration")
        # The parent's constructor calls _build.
        self.num_levels = control_levels(action_space, (offered["mutual"].shape or (0,))[-1])
        self.inputs = Inputs.of(self.observations)
        self.width, self.num_exchanges = width, num_exchanges
        kwargs = {"features_extractor_class": CombinedExtractor, "log_std_init": -0.5, **kwargs}
        ActorCriticPolicy.__init__(self, observation_space, action_space, lr_schedule, **kwargs)

    def _build(self, lr_schedule: Schedule) -> None:
        inputs, width = self.inputs, self.width
        self.network = EdgeNetwork(inputs.num_shared, width, self.num_exchanges, inputs.has_bands)
        num_features = width + inputs.num_own + self.memory_width
        self.action_net = _head(num_features, width, 1 + sum(self.num_levels))
        self.value_net: Any = _head(num_features, width, 1)
        self.log_std = nn.Parameter(torch.full((1,), self.log_std_init))
        settings = {"lr": lr_schedule(1), "foreach": True, **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **settings)

    def resized(self, offered: spaces.Dict) -> Self:
        """A policy with these very weights, for observations of other sizes."""
        resized, k = copy(self), (offered["mutual"].shape or (0,))[-1]
        resized.observation_space = spaces.Dict([(key, offered[key]) for key in self.observations])
        resized.action_space = action_space_for(action_kind(self.action_space), self.num_levels, k)
        return resized

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "width", "num_exchanges", "observations"
        return super()._get_constructor_parameters() | {name: getattr(self, name) for name in names}

    def _embedded(self, obs: Observed) -> Tensor:
        """Each of the device's own slots, ``[rows, k, width]``."""
        return self.network(self.inputs.views(obs))[:, 0]

    def _slots(self, obs: Observed) -> Tensor:
        return torch.cat([self._embedded(obs), self.inputs.own_features(obs)], -1)

    def _distribution(self, slots: Tensor, obs: Observed) -> Distribution:
        outputs, mutual = self.action_net(slots), obs["mutual"] > 0
        if isinstance(self.action_space, spaces.Box):
            return NeighborScores(outputs[..., 0], self.log_std, obs["neighbor_id"] >= 0)
        if isinstance(self.action_space, spaces.MultiBinary):
            return Partners(outputs[..., 0], mutual)
        return Partner(outputs, mutual, self.num_levels)

    def _values(self, slots: Tensor) -> Tensor:
        return self.value_net(slots.mean(1))

    def _refuse_normalized(self, obs: Observed) -> None:
        """A wrapper's statistics never reach a policy, so it could not undo them."""
        if not torch.compiler.is_compiling() and (obs["mutual"] * (1 - obs["mutual"])).any():
            raise ValueError(
                "an edge policy needs observations as the environment gives them, but they were "
                "rescaled; they are scaled already, so use VecNormalize(norm_obs=False)"
            )


class EdgePolicy(EdgeActorCritic):
    """Passes messages along the links that a device observes, and chooses among its own.

    It is permutation-equivariant, and its weights fit any k and any number of devices. Pass the
    arguments below through ``policy_kwargs``.

    Args:
        width: Size of a link's embedding.
        num_exchanges: Rounds of message passing. Each reaches one hop farther, as far as
            ``observation.num_hops`` allows.
        observations: The keys that it may read. By default all.
    """

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        self._refuse_normalized(obs)
        slots = self._slots(obs)
        distribution = self._distribution(slots, obs)
        actions = distribution.get_actions(deterministic)
        return actions, self._values(slots), distribution.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        slots = self._slots(obs)
        distribution = self._distribution(slots, obs)
        return self._values(slots), distribution.log_prob(actions), distribution.entropy()

    def get_distribution(self, obs: Any) -> Distribution:
        self._refuse_normalized(obs)
        return self._distribution(self._slots(obs), obs)

    def predict_values(self, obs: Any) -> Tensor:
        return self._values(self._slots(obs))


def _head(num_features: int, width: int, num_outputs: int) -> nn.Module:
    last = nn.Linear(width, num_outputs)
    ActorCriticPolicy.init_weights(last, gain=0.1)
    return nn.Sequential(nn.Linear(num_features, width), nn.ReLU(), last)
