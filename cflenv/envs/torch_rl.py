"""The natively batched TorchRL environment."""

import math
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from cflenv.action import num_options
from cflenv.envs.batched import BatchedEnv, Observations, Seeds
from cflenv.scenario import ScenarioLike

try:
    from tensordict import TensorDict, TensorDictBase
    from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, Unbounded
    from torchrl.envs import EnvBase
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'cflenv.torchrl_env needs TorchRL ({error}): pip install "cflenv[torchrl]"',
        name=error.name,
    ) from error

GROUP = "agents"


class CFLTorchRLEnv(EnvBase):  # type: ignore[misc]
    """Networks as TorchRL's batch ``[networks]``, each with its devices in the group ``agents``.

    docs/other-libraries.md has the keys. ``set_seed(s)`` gives network ``n`` the seed ``s + n`` at
    its next reset, and ``reset(seed=...)`` takes what the batched environment does.

    Args:
        scenario: A scenario, a preset's name or the path of a TOML file.
        num_networks: The batch size.
        torch_device: Where the simulation runs, and its tensors are.
    """

    def __init__(
        self,
        scenario: ScenarioLike = "small",
        num_networks: int = 1,
        *,
        torch_device: str | torch.device = "cpu",
    ) -> None:
        batched = BatchedEnv(scenario, num_networks, torch_device=torch_device)
        super().__init__(device=torch_device, batch_size=[num_networks])
        self.batched = batched
        self.group_map = {GROUP: [f"agent_{row}" for row in range(batched.num_agents)]}
        self._rows = num_networks, batched.num_agents
        self._has_masks = num_options(batched.action_space) is not None
        self._info_names, self._test_names = _measured_names(batched)
        self._next_seeds: list[int | None] = [None] * num_networks
        self._set_specs()

    def _set_seed(self, seed: int | None) -> None:
        networks = range(self.batched.num_networks)
        self._next_seeds = [None if seed is None else seed + n for n in networks]

    def _reset(self, tensordict: TensorDictBase | None, seed: Seeds = None) -> TensorDictBase:
        mask = None if tensordict is None else tensordict.get("_reset", None)
        chosen = [True] * len(self._next_seeds) if mask is None else mask.flatten().tolist()
        observations = self.batched.reset(self._next_seeds if seed is None else seed, chosen)
        self._next_seeds = [
            None if used else each for each, used in zip(self._next_seeds, chosen, strict=True)
        ]
        info = {name: self._filled(math.nan) for name in (*self._info_names, *self._test_names)}
        return self._output(observations, torch.tensor(self.batched.finished), info=info)

    def _step(self, tensordict: TensorDictBase) -> TensorDictBase:
        if (actions := tensordict.get((GROUP, "action"), None)) is None:
            raise KeyError(f"step() needs the actions under {(GROUP, 'action')}")
        step = self.batched.step(actions)
        info = {"honest": self._filled(1.0)} | step.info
        for name in self._test_names:
            # When one network ends, all are tested; what a network shows must not depend on that.
            tested = info.get(name)
            info[name] = (
                self._filled(math.nan)
                if tested is None
                else tested.where(step.truncated[:, None], math.nan)
            )
        return self._output(
            step.observations, step.truncated, info=info, reward=step.rewards[..., None]
        )

    def _output(
        self, observations: Observations, truncated: Tensor, info: dict[str, Tensor], **rest: Tensor
    ) -> TensorDictBase:
        columns = {name: value[..., None].float() for name, value in info.items()}
        agents: dict[str, Any] = {"observation": observations, "info": columns, **rest}
        if self._has_masks:
            agents["action_mask"] = self.batched.action_masks()
        truncated = truncated[:, None]
        content: dict[str, Any] = {
            GROUP: TensorDict(agents, self._rows, self.device),
            "state": self.batched.state(),
            "done": truncated.clone(),
            "truncated": truncated,
            "terminated": torch.zeros_like(truncated),
        }
        return TensorDict(content, self.batch_size, self.device)

    def _filled(self, value: float) -> Tensor:
        return torch.full(self._rows, value, dtype=torch.float32, device=self.device)

    def _set_specs(self) -> None:
        batched, rows, networks = self.batched, self._rows, self.batch_size

        def group(**specs: Any) -> Composite:
            return Composite({GROUP: Composite(specs, shape=rows)}, shape=networks)

        def column() -> Unbounded:
            return Unbounded((*rows, 1), dtype=torch.float32)

        info = {name: column() for name in (*self._info_names, *self._test_names)}
        seen = group(
            observation=_spec(batched.observation_space, *rows), info=Composite(info, shape=rows)
        )
        if (options := num_options(batched.action_space)) is not None:
            seen[GROUP, "action_mask"] = Binary(shape=(*rows, options.sum()), dtype=torch.bool)
        seen["state"] = _spec(batched.state_space, *networks)
        self.full_observation_spec = seen
        self.full_action_spec = group(action=_spec(batched.action_space, *rows))
        self.full_reward_spec = group(reward=column())
        flags = ("done", "truncated", "terminated")
        self.full_done_spec = Composite(
            {name: Categorical(2, (*networks, 1), dtype=torch.bool) for name in flags},
            shape=networks,
        )


def _measured_names(batched: BatchedEnv) -> tuple[list[str], list[str]]:
    """What each round measures, and what only the last does. Only playing a round tells."""
    batched.reset()
    k = batched.scenario.network.num_neighbors
    idle = batched.from_scores(torch.zeros(batched.num_networks, batched.num_agents, k))
    measured = dict.fromkeys([*batched.step(idle).info, "honest"])
    tested = [name for name in batched.test() if name != "honest"]
    return [name for name in measured if name not in tested], tested


def _spec(space: spaces.Space[Any], *rows: int) -> Any:
    """TorchRL's form of a space, with leading axes."""
    if isinstance(space, spaces.Dict):
        return Composite({key: _spec(each, *rows) for key, each in space.items()}, shape=rows)
    shape = (*rows, *(space.shape or ()))
    if isinstance(space, spaces.Box):
        low, high = (torch.tensor(bound).expand(shape) for bound in (space.low, space.high))
        return Bounded(low, high, shape, dtype=low.dtype)
    if isinstance(space, spaces.Discrete):
        return Categorical(int(space.n), shape)
    if isinstance(space, spaces.MultiBinary):
        return Binary(shape=shape, dtype=torch.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return MultiCategorical(space.nvec.tolist(), shape)
    raise TypeError(f"cflenv.torchrl_env has no spec for the space {space}")


torchrl_env = CFLTorchRLEnv
