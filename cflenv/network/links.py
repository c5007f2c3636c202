"""Which links form in a round: those that the agents choose, or a fixed topology."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.bounds import (
    WholeNumber,
)
from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.tensors import constant, pair_key, rank, take
from cflenv.common.types import AfterRule
from cflenv.network.graph import Peers, own_rows
from cflenv.network.population import Network


@dataclass(frozen=True)
class LinkContext:
    """What links are formed from."""

    neighbors: Peers
    scores: Tensor  # [networks, agents, k], the agents' actions
    present: Tensor  # [networks, devices]
    device_id: Tensor  # [networks, devices], the public ids
    byzantine: Tensor  # [devices]
    random: Random
    others_ask: Tensor | None = None  # [networks, devices − agents, k]; None if they ask everyone


@dataclass(frozen=True)
class Phase:
    """One exchange of models."""

    peers: Peers
    sends: Tensor  # [networks, devices, slots], true only in mutual slots
    after_rule: AfterRule | None = None
    asks: Tensor | None = None  # like ``sends``, where links are chosen


class Links(Part):
    """Forms the exchange phases of a round."""

    follows_actions: ClassVar[bool] = False
    needs_ranking: ClassVar[bool] = False
    """Whether the order of the scores counts, so that a yes or no cannot stand in for them."""
    two_way: ClassVar[bool] = False
    """Whether both ends of every link send in the same phase."""
    ignores_absent: ClassVar[bool] = True
    """Whether the others are linked as if an absent device did not exist."""

    @abstractmethod
    def __call__(self, context: LinkContext) -> list[Phase]: ...

    def num_slots(self, network: Network) -> int:
        """How many slots the ``peers`` of every phase have; one at least."""
        return network.num_neighbors

    def check(self, network: Network) -> None:
        """Raise ``ValueError`` if these links do not fit the network."""


class ChosenLinks(Links):
    """Links that both ends ask for. Unless its attack says whom, an attacker asks everyone."""

    follows_actions = True
    two_way = True

    @abstractmethod
    def asks(self, context: LinkContext) -> Tensor:
        """Whom each agent asks, ``[networks, agents, k]``."""

    def __call__(self, context: LinkContext) -> list[Phase]:
        num_others = len(context.byzantine) - context.scores.shape[1]
        if context.others_ask is None:
            asks = pad(self.asks(context), (0, 0, 0, num_others), value=True)
        else:
            asks = torch.cat([self.asks(context), context.others_ask], 1)
        return [Phase(context.neighbors, context.neighbors.both(asks), asks=asks)]


class Threshold(ChosenLinks):
    """A device asks every neighbor that it scores above 0, so it may decline them all."""

    def asks(self, context: LinkContext) -> Tensor:
        return context.scores > 0


class TopHalf(ChosenLinks):
    """A device asks its ⌊k/2⌋ best-scored neighbors (Yang's eq. 18), and at least one.

    Ties are broken by a seeded draw.
    """

    needs_ranking = True

    def asks(self, context: LinkContext) -> Tensor:
        _, num_agents, k = context.scores.shape
        neighbor = context.neighbors.device[:, :num_agents]
        draw = context.random.uniform_at("ties", pair_key(own_rows(neighbor), neighbor))
        scores = context.scores.masked_fill(~context.neighbors.exists[:, :num_agents], -torch.inf)
        shuffle = draw.argsort(dim=-1)
        place = rank(-scores.gather(-1, shuffle))
        return torch.empty_like(place).scatter_(-1, shuffle, place) < max(k // 2, 1)


def _among_present(device: Tensor, exists: Tensor, present: Tensor) -> Peers:
    device = device.expand(len(present), -1, -1)
    return Peers.of(device, exists & take(present, device) & present[..., None])


class AroundRing(Links):
    """Links to the devices whose ids lie some steps further round a ring."""

    two_way = True

    @abstractmethod
    def steps(self, num_devices: int) -> tuple[int, ...]:
        """One per slot, and one at least."""

    def __call__(self, context: LinkContext) -> list[Phase]:
        ids, num_devices = context.device_id[..., None], len(context.byzantine)
        steps = constant(self.steps(num_devices), ids.device)
        device = take(context.device_id.argsort(), (ids + steps) % num_devices)
        peers = _among_present(device, device != own_rows(device), context.present)
        return [Phase(peers, peers.mutual)]

    def num_slots(self, network: Network) -> int:
        return len(self.steps(network.num_devices))


class Complete(AroundRing):
    """Every device exchanges with every other."""

    def steps(self, num_devices: int) -> tuple[int, ...]:
        return tuple(range(1, max(num_devices, 2)))


class Ring(AroundRing):
    """Each device exchanges with the two whose ids are next to its own."""

    ignores_absent = False

    def steps(self, num_devices: int) -> tuple[int, ...]:
        return (1, -1) if num_devices > 2 else (1,)


class Graph(Links):
    """A given directed graph."""

    edges: tuple[tuple[WholeNumber, WholeNumber], ...]
    """``[sender, receiver]`` pairs. Honest devices are numbered first, from 0."""

    def __call__(self, context: LinkContext) -> list[Phase]:
        device, exists, sends = _slots(self.edges, len(context.byzantine), context.present.device)
        peers = _among_present(device, exists, context.present)
        return [Phase(peers, peers.mutual & sends)]

    def num_slots(self, network: Network) -> int:
        return _slots(self.edges, network.num_devices, torch.device("cpu"))[0].shape[1]

    def check(self, network: Network) -> None:
        for edge in self.edges:
            if max(edge) >= network.num_devices or edge[0] == edge[1]:
                raise ValueError(
                    f"links.edges: {list(edge)} must join two different devices "
                    f"from 0 to {network.num_devices - 1}"
                )


@lru_cache(maxsize=8)
def _slots(
    edges: tuple[tuple[int, int], ...], num_devices: int, torch_device: torch.device
) -> tuple[Tensor, ...]:
    """Per device and slot: whom an edge joins it to, whether there is one, and if it leads out."""
    sends = torch.zeros(num_devices, num_devices, dtype=torch.bool)
    sends[torch.tensor(edges, dtype=torch.long).view(-1, 2).unbind(1)] = True
    joined = sends | sends.T
    exists, device = joined.byte().topk(max(int(joined.sum(1).max()), 1))
    return tuple(each.to(torch_device) for each in (device, exists.bool(), sends.gather(1, device)))
