"""Helpers for tensors whose leading axes are ``[networks, devices]``."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from typing import Any, cast

import optree
import torch
from torch import Tensor

Tree = Any
"""A pytree: ``None``, a tensor with one row per network, or a dataclass, dict or tuple of such."""


def map_tree[T](function: Callable[..., Any], tree: T, *others: T) -> T:
    """Apply ``function`` to the matching tensors of pytrees of one structure."""

    def on_leaf(leaf: Any, *rest: Any) -> Any:
        if is_dataclass(type(leaf)):
            # A part may keep any dataclass in the state, without registering it.
            _register(leaf.__class__)
            return map_tree(function, leaf, *rest)
        return function(leaf, *rest) if isinstance(leaf, Tensor) else leaf

    trees: list[Any] = [tree, *others]
    return cast(T, optree.tree_map(on_leaf, *trees, namespace="cflenv"))


@cache
def _register(kind: Any) -> None:
    names = [field.name for field in fields(kind)]
    optree.register_pytree_node(
        kind,
        lambda node: ([getattr(node, name) for name in names], None),
        lambda _, values: kind(**dict(zip(names, values, strict=True))),
        namespace="cflenv",
    )


@lru_cache(maxsize=64)
def constant(values: tuple[Any, ...], torch_device: torch.device) -> Tensor:
    """A shared tensor that must not be changed. A step that uses it copies nothing to a GPU."""
    return torch.tensor(values, device=torch_device)


def take(values: Tensor, index: Tensor) -> Tensor:
    """``values[n, index[n, ...]]`` for each network ``n``.

    >>> take(torch.tensor([[10, 11, 12]]), torch.tensor([[[2, 0]]])).tolist()
    [[[12, 10]]]
    """
    if values.dim() == 2:
        return values.gather(1, index.flatten(1)).view(index.shape)
    num_networks, num_rows = values.shape[:2]
    first_row = torch.arange(num_networks, device=values.device)[:, None] * num_rows
    rows = values.flatten(0, 1).index_select(0, (index.flatten(1) + first_row).flatten())
    return rows.view(*index.shape, *values.shape[2:])


def choose(mask: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    """``torch.where`` for a mask that covers only the leading axes."""
    return torch.where(
        mask.view(*mask.shape, *[1] * (chosen.dim() - mask.dim())), chosen, otherwise
    )


def is_in_use(setting: Tensor | float) -> bool:
    """Whether a setting that may differ between networks can be other than 0."""
    return isinstance(setting, Tensor) or setting != 0


def with_axis(setting: Tensor | float) -> Tensor | float:
    """A setting that may differ between networks, to broadcast against one more axis."""
    return setting[..., None] if isinstance(setting, Tensor) else setting


def rank(values: Tensor) -> Tensor:
    """Each entry's place along the last axis, from 0 for the smallest; ties keep their order."""
    return values.argsort(dim=-1, stable=True).argsort(dim=-1)


def pair_key(first: Tensor, second: Tensor) -> Tensor:
    """A number for each ordered pair of devices, as the counter of its random draws."""
    return second.add(first, alpha=2**20)
