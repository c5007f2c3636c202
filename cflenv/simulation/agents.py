"""The order in which a policy sees its agents."""

import torch
from torch import Tensor

from cflenv.common.tensors import map_tree, take


class AgentRows:
    """Inside the simulation honest devices come first. That would expose a compromised agent, so
    where there are any, agents go by their public ids, which each episode shuffles.
    """

    def __init__(self, device_id: Tensor, num_agents: int, num_honest: int) -> None:
        self.device_id, self.num_honest = device_id, num_honest
        self.shuffled = num_agents > num_honest

    def to_devices(self, values: Tensor) -> Tensor:
        return take(values, self.device_id) if self.shuffled else values

    def from_devices[T](self, tree: T) -> T:
        """Reorders tensors ``[networks, agents, ...]``."""
        if not self.shuffled:
            return tree
        order = self.device_id.argsort()
        network = torch.arange(len(order), device=order.device)[:, None]
        return map_tree(lambda values: values[network, order], tree)

    def results(self, by_device: dict[str, Tensor]) -> dict[str, Tensor]:
        """A row per agent, in which a compromised one has the mean of the honest ones.

        A plain mean over the rows then leaves it out. ``honest`` says which rows are whose.
        """
        if not self.shuffled:
            return by_device
        honest = torch.stack([each[:, : self.num_honest] for each in by_device.values()], -1)
        # Dividing first keeps the mean of a diverged model's huge losses finite.
        mean = (honest / self.num_honest).sum(1, keepdim=True).nan_to_num()
        order = self.device_id.argsort()
        rows = take(torch.cat([honest, mean], 1), order.clamp(max=self.num_honest))
        results = dict(zip(by_device, rows.movedim(-1, 0).contiguous(), strict=True))
        return results | {"honest": (order < self.num_honest).float()}
