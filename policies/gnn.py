"""A graph actor-critic for stock Stable-Baselines3."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.policies import MultiInputActorCriticPolicy
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from cflenv.common.names import unknown
from cflenv.common.torch_settings import standard_settings
from cflenv.observation import EDGE
from cflenv.policies.distributions import NeighborScores, Requests
from cflenv.policies.graph_network import BODIES, Features, Graphs, Layer

PPO_SETTINGS: dict[str, Any] = {
    "n_steps": 25,
    "batch_size": 800,
    "n_epochs": 2,
    "learning_rate": 5e-3,
    "gamma": 0.9,
    # A link's effect is small beside the noise in later rewards, so advantages look little ahead.
    "gae_lambda": 0.5,
    "ent_coef": 0.004,
    "vf_coef": 0.05,
}
"""Keyword arguments for ``PPO``, tuned on ``small`` with 16 networks."""

_GRAPH_KEYS = {"position", "loss", "mask", "adjacency", "neighbor_id"}
_DEVICE_KEYS = {"progress", "battery", "own_loss"}
# About the size of a discounted return, so that the critic's own outputs stay near 1.
_VALUE_SCALE = 10.0
# What off-policy and recurrent algorithms look for in their policies.
_FOREIGN_NETWORKS = {"actor_target", "critic_target", "q_net", "lstm_actor"}
_WRONG_ALGORITHM = (
    "GNNPolicy has no Q-network and no memory, so it trains with PPO or A2C; "
    'give SAC, TD3 and DDPG "MultiInputPolicy", and RecurrentPPO "MultiInputLstmPolicy"'
)
_SCORES_ONLY = (
    'GNNPolicy gives link scores: train it with action.kind = "scores" and no '
    "action.controls, and it then plays under any action. EdgePolicy trains on the other kinds"
)


class GNNPolicy(MultiInputActorCriticPolicy):
    """Scores each neighbor with a graph network, and values the state with another.

    It is permutation-equivariant and ignores padding, and its weights fit any k and any number of
    devices. Pass the arguments below through ``policy_kwargs``.

    Args:
        layer: ``"rank"``, the deeper ``"attention"``, Yang's ``"gcn"``, and for ablations
            ``"plain_gcn"`` or ``"mlp"``.
        width: Size of the node embeddings.
        observations: The keys that it reads. By default all but sketches and relayed records.
        cost_factors: Given ``cflenv.policies.cost_factors(scenario)``, it says yes or no to each
            link, and never asks for more than its power allows. For ``threshold`` links.
    """

    @standard_settings()
    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        lr_schedule: Schedule,
        layer: Layer = "rank",
        width: int = 32,
        observations: Sequence[str] | None = None,
        cost_factors: list[float] | None = None,
        log_std_init: float = -0.5,
        **kwargs: Any,
    ) -> None:
        if layer not in BODIES:
            raise ValueError(unknown("layer", layer, BODIES))
        if len(action_space.shape or ()) > 1:
            raise ValueError("GNNPolicy acts for one device at a time: train it on cflenv.sb3_env")
        if not isinstance(action_space, spaces.Box):
            raise ValueError(_SCORES_ONLY)
        _check_graph_space(observation_space)
        if action_space.shape != observation_space["mutual"].shape:
            raise ValueError(_SCORES_ONLY)
        if "n_critics" in kwargs:
            raise ValueError(_WRONG_ALGORITHM)
        if kwargs.get("use_sde"):
            raise ValueError("GNNPolicy has no state-dependent exploration: leave use_sde off")
        if cost_factors and "power" not in observation_space.spaces:
            raise ValueError('to stay within its budget, a policy needs observation.kind = "full"')
        # The parent's constructor calls _build.
        self.layer, self.width, self.cost_factors = layer, width, cost_factors
        self.observations = list(observations or node_keys(observation_space))
        super().__init__(
            observation_space, action_space, lr_schedule, log_std_init=log_std_init, **kwargs
        )

    def __getattr__(self, name: str) -> Any:
        if name in _FOREIGN_NETWORKS:
            raise AttributeError(_WRONG_ALGORITHM)
        return super().__getattr__(name)

    def _build(self, lr_schedule: Schedule) -> None:
        keys = set(self.observations) - _GRAPH_KEYS
        self.features = Features(sorted(keys - _DEVICE_KEYS), sorted(keys & _DEVICE_KEYS))
        self.actor = BODIES[self.layer](self.features.size, self.width)
        # A deeper critic would take as long again, and advantages look only a few rounds ahead.
        self.critic = BODIES["rank" if self.layer == "attention" else self.layer](
            self.features.size, self.width
        )
        self.action_net = nn.Linear(self.width, 1)
        self.value_net = nn.Linear(self.width, 1)
        self.init_weights(self.action_net, gain=0.01)
        self.init_weights(self.value_net, gain=1 / math.sqrt(self.width))
        self.log_std = nn.Parameter(torch.full((1,), self.log_std_init))
        settings = {"lr": lr_schedule(1), "foreach": True, **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **settings)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        # In checkpoints, runs and zip files of 0.2.0 and before, "gcn" names the plain layers.
        if self.layer == "gcn" and "actor.first.bias" in state_dict:
            self.layer, rate = "plain_gcn", self.optimizer.defaults["lr"]
            torch_device = self.device
            with torch.random.fork_rng(devices=[]):
                self._build(lambda _: rate)
            self.to(torch_device)
        return super().load_state_dict(state_dict, *args, **kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "layer", "width", "observations", "cost_factors"
        return super()._get_constructor_parameters() | {name: getattr(self, name) for name in names}

    def forward(self, obs: Any, deterministic: bool = False) -> tuple[Tensor, Tensor, Tensor]:
        self._refuse_normalized(obs)
        graphs = self.features(obs)
        scores = self._scores(graphs, obs)
        actions = scores.get_actions(deterministic)
        return actions, self._values(graphs), scores.log_prob(actions)

    def evaluate_actions(self, obs: Any, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        graphs = self.features(obs)
        scores = self._scores(graphs, obs)
        return self._values(graphs), scores.log_prob(actions), scores.entropy()

    def get_distribution(self, obs: Any) -> NeighborScores | Requests:
        self._refuse_normalized(obs)
        return self._scores(self.features(obs), obs)

    def predict_values(self, obs: Any) -> Tensor:
        return self._values(self.features(obs))

    def logits(self, obs: Any) -> Tensor:
        """Its rating of each neighbor, as the log-odds that it would ask, ``[rows, k]``."""
        return self._logits(self.features(obs))

    def _refuse_normalized(self, obs: Any) -> None:
        """A wrapper's statistics never reach a policy, so it could not undo them."""
        spoiled = {key: (obs[key] * (1 - obs[key])).any() for key in ("mask", "mutual")}
        spoiled["adjacency"] = obs["adjacency"].min() < 0
        if self.cost_factors:
            spoiled["power"] = obs["power"].abs().max() > 1
        if keys := [key for key in spoiled if spoiled[key]]:
            raise ValueError(
                f"GNNPolicy needs {', '.join(keys)} as the environment gives them, but they were "
                "rescaled; observations are scaled already, so use VecNormalize(norm_obs=False)"
            )

    def _logits(self, graphs: Graphs) -> Tensor:
        return 2 * self.action_net(self.actor(graphs)[:, 1:])[..., 0]

    def _scores(self, graphs: Graphs, obs: Any) -> NeighborScores | Requests:
        logits = self._logits(graphs)
        if self.cost_factors:
            return Requests(logits, graphs.mutual, obs["power"], self.cost_factors)
        return NeighborScores(logits, self.log_std, graphs.mask[:, graphs.first_hop])

    def _values(self, graphs: Graphs) -> Tensor:
        return _VALUE_SCALE * (self.value_net(self.critic(graphs)[:, 0]) - 1)


def node_keys(space: spaces.Dict) -> list[str]:
    """The observations that a :class:`GNNPolicy` can read."""
    unread = "node_", EDGE, "state"
    return [key for key in space if not key.startswith(unread) and key != "sketch"]


def _check_graph_space(space: spaces.Space[Any]) -> None:
    offered = space.spaces if isinstance(space, spaces.Dict) else {}
    if missing := sorted({"position", "loss", "mask", "adjacency", "mutual"} - set(offered)):
        raise ValueError(
            f"GNNPolicy needs a dict of observations with {', '.join(missing)}: "
            "remove the wrapper that flattens or filters them"
        )
    if (shape := offered["position"].shape or ())[1:] != (2,):
        raise ValueError(
            f"GNNPolicy reads one round's graph, but position has the shape {shape}: remove "
            "VecFrameStack, since a slot holds another neighbor from one round to the next"
        )
