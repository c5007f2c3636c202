"""What differs between the networks that ``train`` offers: environment, algorithm and teaching."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, get_args

from sb3_contrib import RecurrentPPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv

from cflenv.common.names import unknown
from cflenv.envs.sb3 import CFLVecEnv
from cflenv.experiments.teamwork import NUM_TWINS, TEAM_SETTINGS, MarkHonest, TeamBuffer, TwinEnv
from cflenv.experiments.training.edge_env import EdgeTrainingEnv
from cflenv.experiments.training.edge_imitation import imitate_on_edges
from cflenv.experiments.training.imitation import imitate
from cflenv.experiments.training.progress import Progress, Recipe
from cflenv.experiments.training.whole_networks import (
    WholeNetworkBuffer,
    WholeNetworkPolicy,
    allows_whole_pass,
)
from cflenv.policies.budget import cost_factors_in
from cflenv.policies.edge import EDGE_POLICIES
from cflenv.policies.edge.graphs import readable
from cflenv.policies.edge.policy import EDGE_PPO_SETTINGS
from cflenv.policies.gnn import PPO_SETTINGS, GNNPolicy, node_keys
from cflenv.policies.graph_network import Layer
from cflenv.policies.players import Player
from cflenv.scenario import Scenario

Model = PPO | RecurrentPPO

# A policy that says yes or no would otherwise soon be too sure to explore.
_REQUEST_SETTINGS = {"ent_coef": 0.02}
# EdgeTrainingEnv pays for a link in its own round.
_GAIN_SETTINGS = {"gamma": 0.0, "n_steps": 5, "learning_rate": 4e-3}
_TAUGHT_SETTINGS = {"learning_rate": 1.5e-3, "ent_coef": 0.002}
# The neighbors' pay is large and noisy, and fitting the critic to it would undo the teaching.
_TAUGHT_TEAM_SETTINGS = {"learning_rate": 6e-4, "vf_coef": 0.005}
# Gradients reach a note only within a rollout.
_MEMORY_SETTINGS = {"n_steps": 25}
_NEIGHBOR_SHARE = 0.5


@dataclass(frozen=True)
class Method(ABC):
    scenario: Scenario
    recipe: Recipe

    @staticmethod
    def of(scenario: Scenario, recipe: Recipe) -> Method:
        if (layer := recipe["layer"]) not in (layers := (*get_args(Layer), *EDGE_POLICIES)):
            raise ValueError(unknown("layer", layer, layers))
        return (OnEdges if layer in EDGE_POLICIES else OnNodes)(scenario, recipe)

    @property
    @abstractmethod
    def settings(self) -> dict[str, Any]:
        """The default arguments of PPO."""

    @property
    def ends_sure(self) -> bool:
        """Whether the entropy bonus falls to 0, as results are those of the likeliest choices."""
        return True

    @abstractmethod
    def env(self, torch_device: str) -> VecEnv: ...

    @abstractmethod
    def model(self, env: VecEnv, progress: Progress | None) -> Model: ...

    @abstractmethod
    def teach(self, policy: Any, teacher: Player, seed: int) -> None: ...

    def callbacks(self) -> list[BaseCallback]:
        return []

    def playable(self, model: Model) -> Model:
        """The model as it acts on the scenario's own observations."""
        return model

    def _built(self, kind: type[Model], policy: Any, env: VecEnv, **arguments: Any) -> Model:
        settings = self.recipe["ppo_settings"] | arguments
        with warnings.catch_warnings():
            # A last, shorter minibatch is harmless.
            warnings.filterwarnings("ignore", "You have specified a mini-batch size")
            return kind(policy, env, seed=self.recipe["seed"], device="cpu", **settings)


class OnNodes(Method):
    """``GNNPolicy``."""

    @property
    def settings(self) -> dict[str, Any]:
        team = TEAM_SETTINGS if self.recipe["team"] else {}
        return PPO_SETTINGS | team | (_REQUEST_SETTINGS if self.recipe["within_budget"] else {})

    @property
    def ends_sure(self) -> bool:
        return self.recipe["within_budget"]

    def env(self, torch_device: str) -> VecEnv:
        team, num_networks = self.recipe["team"], self.recipe["num_networks"]
        if team and num_networks % NUM_TWINS:
            raise ValueError(f"a team trains in pairs of networks, got {num_networks}")
        if self.recipe["within_budget"] and self.scenario.links.kind != "threshold":
            raise ValueError('a policy can stay within its budget only if links.kind = "threshold"')
        kind = TwinEnv if team else CFLVecEnv
        return kind(self.scenario, num_networks, torch_device=torch_device)

    def model(self, env: VecEnv, progress: Progress | None) -> Model:
        assert isinstance(env, CFLVecEnv)
        batched, offered = env.batched, node_keys(env.batched.observation_space)
        factors = cost_factors_in(batched.simulation) if self.recipe["within_budget"] else None
        network = {
            "layer": self.recipe["layer"],
            "observations": progress.keys_among(offered) if progress else offered,
            "cost_factors": factors,
        }
        buffer: dict[str, Any] = {}
        if self.recipe["team"]:
            buffer["rollout_buffer_class"] = TeamBuffer
            buffer["rollout_buffer_kwargs"] = {
                "num_honest": batched.num_honest,
                "num_compromised": batched.num_agents - batched.num_honest,
            }
        return self._built(PPO, GNNPolicy, env, policy_kwargs=network, **buffer)

    def teach(self, policy: Any, teacher: Player, seed: int) -> None:
        imitate(policy, teacher, self.scenario, self.recipe["num_networks"], seed)

    def callbacks(self) -> list[BaseCallback]:
        return [MarkHonest()] if self.recipe["team"] else []


class OnEdges(Method):
    """``EdgePolicy`` and ``RecurrentEdgePolicy``."""

    @property
    def settings(self) -> dict[str, Any]:
        taught = _TAUGHT_SETTINGS if self.recipe["teacher"] else {}
        taught = taught | (_TAUGHT_TEAM_SETTINGS if taught and self.recipe["team"] else {})
        memory = _MEMORY_SETTINGS if self._is_recurrent else {}
        return EDGE_PPO_SETTINGS | _GAIN_SETTINGS | taught | memory

    def env(self, torch_device: str) -> VecEnv:
        if self.recipe["within_budget"]:
            raise ValueError("only the layers of GNNPolicy can be kept within the budget")
        played = self.scenario
        if self._is_whole:
            played = played.override({"observation.num_hops": 0})
        env = CFLVecEnv(played, self.recipe["num_networks"], torch_device=torch_device)
        return EdgeTrainingEnv(env, self._keys, _NEIGHBOR_SHARE * self.recipe["team"])

    def model(self, env: VecEnv, progress: Progress | None) -> Model:
        if not self._is_whole:
            return self._on_views(env)
        size = {"num_agents": self.scenario.num_agents}
        return self._built(
            PPO,
            WholeNetworkPolicy,
            env,
            policy_kwargs=size | {"observations": self._keys},
            rollout_buffer_class=WholeNetworkBuffer,
            rollout_buffer_kwargs=size,
        )

    def teach(self, policy: Any, teacher: Player, seed: int) -> None:
        imitate_on_edges(policy, teacher, self.scenario, self.recipe["num_networks"], seed)

    def playable(self, model: Model) -> Model:
        env = CFLVecEnv(self.scenario, self.recipe["num_networks"])
        playable = self._on_views(env)
        playable.policy.load_state_dict(model.policy.state_dict())
        # A model counts as trained on the environment in which it has played.
        playable.num_timesteps, playable._last_obs = model.num_timesteps, env.reset()
        return playable

    def _on_views(self, env: VecEnv) -> Model:
        kind: type[Model] = RecurrentPPO if self._is_recurrent else PPO
        policy = EDGE_POLICIES[self.recipe["layer"]]
        return self._built(kind, policy, env, policy_kwargs={"observations": self._keys})

    @property
    def _keys(self) -> list[str]:
        return readable(self.scenario.observation.space(self.scenario.network.num_neighbors))

    @property
    def _is_recurrent(self) -> bool:
        return self.recipe["layer"] == "recurrent"

    @property
    def _is_whole(self) -> bool:
        return not self._is_recurrent and allows_whole_pass(self.scenario)


def default_layer(scenario: Scenario) -> str:
    return "rank" if scenario.action.kind == "scores" else "edge"
