"""A batch of networks in groups, each of which one simulation plays."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from cflenv.common.tensors import map_tree
from cflenv.simulation.round import Simulation
from cflenv.simulation.state import State


@dataclass(frozen=True)
class Group:
    simulation: Simulation
    networks: Tensor  # their places in the batch, in rising order
    state: State


@dataclass(frozen=True)
class Groups:
    """Every network of a batch is in one group. No group is empty."""

    members: tuple[Group, ...]

    def split[T](self, tree: T) -> list[T]:
        """Each group's rows of tensors that have one per network."""
        if len(self.members) == 1:
            return [tree]
        return [_rows(tree, group.networks) for group in self.members]

    def joined[T](self, trees: Sequence[T]) -> T:
        """The inverse of :meth:`split`."""
        if len(trees) == 1:
            return trees[0]
        return map_tree(lambda *parts: torch.cat(parts).index_select(0, self._order), *trees)

    def joined_results(self, results: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
        """What only some groups measure is NaN in the others."""
        if len(results) == 1:
            return results[0]
        names = list(dict.fromkeys(name for each in results for name in each))
        stacks = []
        for each in results:
            missing = torch.full_like(next(iter(each.values())), torch.nan)
            stacks.append(torch.stack([each.get(name, missing) for name in names], 1))
        return dict(zip(names, self.joined(stacks).movedim(1, 0).contiguous(), strict=True))

    def inspect[T](self, read: Callable[[Simulation, State], T]) -> T:
        return self.joined([read(group.simulation, group.state) for group in self.members])

    def advanced(self, states: Sequence[State]) -> Groups:
        pairs = zip(self.members, states, strict=True)
        return Groups(tuple(Group(old.simulation, old.networks, state) for old, state in pairs))

    def restarted(self, fresh: Sequence[Group]) -> Groups:
        """The networks of the ``fresh`` groups leave their old ones."""
        leaving = torch.cat([group.networks for group in fresh])
        by_simulation = {group.simulation: group for group in fresh}
        for old in self.members:
            staying = old.networks[~torch.isin(old.networks, leaving)]
            if len(staying):
                new = by_simulation.get(old.simulation)
                by_simulation[old.simulation] = _merged(old, staying, new)
        return Groups(tuple(by_simulation.values()))

    @cached_property
    def _order(self) -> Tensor:
        return torch.cat([group.networks for group in self.members]).argsort()


def _merged(old: Group, staying: Tensor, new: Group | None) -> Group:
    networks = torch.cat([staying, new.networks]).sort().values if new else staying
    # A newcomer's row is first filled from any other.
    source = torch.searchsorted(old.networks, networks).clamp(max=len(old.networks) - 1)
    state = _rows(old.state, source)
    if new:
        places = torch.searchsorted(networks, new.networks)
        state = map_tree(lambda rows, fresh: rows.index_copy_(0, places, fresh), state, new.state)
    return Group(old.simulation, networks, state)


def _rows[T](tree: T, index: Tensor) -> T:
    return map_tree(lambda values: values.index_select(0, index), tree)
