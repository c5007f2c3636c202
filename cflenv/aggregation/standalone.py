"""The rules on their own, without a simulation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError
from torch import Tensor

from cflenv.aggregation.rule import Context, Rule
from cflenv.common.primitives import MAX_NORM, is_bounded
from cflenv.common.randomness import Random
from cflenv.common.settings import explain
from cflenv.common.types import Inbox

_ONLY_SIMULATED = {
    **dict.fromkeys(
        ("guarded", "learned"), "it needs the device's samples, and its memory of earlier rounds"
    ),
    "oracle": "it must be told who the attackers are",
}


class _PlainWeights:
    def weights(self, message: Tensor) -> Tensor:
        return message

    def with_weights(self, message: Tensor, weights: Tensor) -> Tensor:
        return weights


def aggregate[Vector: (Tensor, np.ndarray)](
    rule: str | Rule,
    own: Vector,
    received: Any,
    *,
    loss: Callable[[Vector], Any] | None = None,
    start: Any = None,
    seed: int = 0,
    **settings: Any,
) -> Vector:
    """One device's next model, from its own and those that it received.

    Malformed vectors are dropped. With too few left for the rule, or none, the result is a copy
    of ``own``. The call is a first round: the rule remembers nothing of the senders.

    Args:
        rule: A kind, such as ``"krum"``, or a rule.
        own: ``[d]``. The result is a tensor if this is one, and else a NumPy array.
        received: ``[n, d]``, or a list of n vectors. Work is done in float64 if either is.
        loss: The loss of one model ``[d]``, for the rules that need it.
        start: The model ``[d]`` that ``own`` was trained from, for the rules that look at the last
            update. By default 0, which is right if the vectors are themselves updates.
        seed: Of the shuffle in ``before=["bucketing"]``.
        **settings: Those of the kind, such as ``max_byzantine``.

    >>> aggregate("mean", torch.tensor([0.0]), torch.tensor([[3.0], [6.0]])).tolist()
    [3.0]
    >>> aggregate("trimmed_mean", [1.0], [[-90.0], [2.0], [5.0]], max_byzantine=1)
    array([1.5])
    """
    chosen = _rule(rule, settings)
    if chosen.reads_data and loss is None:
        raise ValueError(f"{chosen.kind} scores the models on data: pass loss=function(model)")
    mine, theirs = _vectors(own, received)
    chosen.check(len(mine))
    origin = (
        mine.new_zeros(()).expand_as(mine) if start is None else _numbers("start", start).to(mine)
    )
    if origin.shape != mine.shape:
        raise ValueError(f"start must have shape {tuple(mine.shape)}, got {tuple(origin.shape)}")

    def as_given(model: Tensor) -> Any:
        return model if isinstance(own, Tensor) else model.numpy(force=True)

    def losses(candidates: Tensor) -> Tensor:
        if loss is None:
            raise ValueError(f"{chosen.kind} asked for a loss: pass loss=function(model)")
        sound = zip(candidates[0, 0], is_bounded(candidates[0, 0]), strict=True)
        values = [float(loss(as_given(model))) if ok else torch.inf for model, ok in sound]
        return mine.new_tensor([[values]]).nan_to_num(torch.inf)

    if not len(theirs):
        return as_given(mine.clone())
    row = torch.arange(len(theirs), device=mine.device)[None, None]
    inbox = Inbox(theirs[None], row, row, torch.zeros_like(row), row >= 0)
    random = Random(row.new_tensor([seed]), row.new_zeros(1))
    context = Context(random, 1, origin[None, None], _PlainWeights(), losses, len(theirs))
    memory = {name: mine.new_full(row.shape, value) for name, value in chosen.remembers.items()}
    return as_given(chosen.run(mine[None, None], inbox, context, memory, is_bounded).model[0, 0])


def _rule(rule: str | Rule, settings: dict[str, Any]) -> Rule:
    table = rule.table() if isinstance(rule, Rule) else {"kind": rule}
    if table["kind"] in _ONLY_SIMULATED:
        raise ValueError(
            f"{table['kind']} runs only in a simulation: {_ONLY_SIMULATED[table['kind']]}"
        )
    try:
        return Rule.build(table | settings)
    except ValidationError as error:
        raise ValueError(f"{table['kind']}: {explain(error)}") from None


def _vectors(own: Any, received: Any) -> tuple[Tensor, Tensor]:
    mine, theirs = _numbers("own", own), _numbers("received", received)
    if mine.dim() != 1 or not len(mine):
        raise ValueError(f"own must be one flat vector, got shape {tuple(mine.shape)}")
    if theirs.shape == (0,):
        theirs = mine.new_empty(0, len(mine))
    if theirs.dim() != 2 or theirs.shape[1] != len(mine):
        raise ValueError(f"received must have shape (n, {len(mine)}), got {tuple(theirs.shape)}")
    dtype = torch.promote_types(mine.dtype, theirs.dtype)
    mine, theirs = mine.to(dtype), theirs.to(mine.device, dtype)
    if not is_bounded(mine):
        raise ValueError(f"own must be finite, and no longer than {MAX_NORM:g}")
    return mine, theirs


def _numbers(name: str, given: Any) -> Tensor:
    """A float32 or float64 tensor: narrower floats become float32, and integers float64."""
    try:
        if isinstance(given, list | tuple) and given and isinstance(given[0], Tensor):
            given = torch.stack(given)
        # torch shares an array's memory, which it can only if that is writable and in order.
        values = (
            given
            if isinstance(given, Tensor)
            else torch.as_tensor(np.require(given, None, ["C", "W"]))
        )
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{name} must be numbers, in vectors of one length: {error}") from None
    if values.is_complex():
        raise ValueError(f"{name} must be real, got {values.dtype}")
    if not values.is_floating_point():
        return values.detach().double()
    return values.detach().to(torch.promote_types(values.dtype, torch.float32))
