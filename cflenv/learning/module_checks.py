"""Trying a user's module out, to refuse by its cause one that devices cannot train."""

import math

import torch
from torch import Tensor, nn

from cflenv.learning.batch_norm import BATCH_NORMS, is_frozen
from cflenv.learning.module_randomness import Seeded


def input_dtype(module: nn.Module) -> torch.dtype:
    floats = (each.dtype for each in module.parameters() if each.is_floating_point())
    return next(floats, torch.float32)


def probe(module: nn.Module, input_shape: tuple[int, ...], levels: list[float]) -> Tensor:
    """The outputs for a sample per level, whose values rise from 0 to that level."""
    ramp = torch.linspace(0, 1, math.prod(input_shape) + 1)[1:].view(input_shape)
    inputs = torch.stack([level * ramp for level in levels]).to(input_dtype(module))
    try:
        return module(inputs)
    except (RuntimeError, IndexError, ValueError) as error:
        raise ValueError(f"the model fails on inputs of shape {input_shape}: {error}") from error


@torch.no_grad()
def check(module: nn.Module, input_shape: tuple[int, ...], num_outputs: int) -> None:
    _refuse_batch_statistics(module)
    before = {name: each.clone() for name, each in _state(module).items()}
    outputs, again = (_repeatable_probe(module, input_shape, [1, 0.5]) for _ in range(2))
    # With one output, squeezing its axis away loses nothing.
    shapes = [(2, num_outputs), *([(2,)] if num_outputs == 1 else [])]
    if not isinstance(outputs, Tensor) or outputs.shape not in shapes:
        got = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        raise ValueError(
            f"for 2 samples the model must give a tensor of shape {shapes[0]}, but gave {got}"
        )
    for name, each in _state(module).items():
        if name in before and not _are_equal(before[name], each):
            kind = "parameter" if isinstance(each, nn.Parameter) else "buffer"
            raise ValueError(f"the model changes its {kind} {name!r}, but it must be stateless")
    if not _are_equal(outputs, again):
        raise ValueError(
            "the model gives other outputs each time, which no seed could repeat; it must keep no "
            "state, and draw any noise with torch.rand, torch.randn or their like"
        )


@torch.no_grad()
def needs_two_samples(module: nn.Module, input_shape: tuple[int, ...], num_outputs: int) -> bool:
    """Whether the module loses the axis of a lone sample, as with ``squeeze()``."""
    try:
        if _repeatable_probe(module, input_shape, [1]).shape == (1, num_outputs):
            return False
    except ValueError:
        pass
    first, other = (_repeatable_probe(module, input_shape, [1, level])[0] for level in (0.5, 2))
    if not _are_equal(first, other):
        raise ValueError(
            "the model needs the statistics of a batch, but samples also pass one at a time; "
            "use GroupNorm or LayerNorm"
        )
    return True


def _repeatable_probe(
    module: nn.Module, input_shape: tuple[int, ...], levels: list[float]
) -> Tensor:
    with Seeded(0):
        return probe(module, input_shape, levels)


def _state(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_buffers()) | dict(module.named_parameters())


def _are_equal(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.equal(
        first.to_dense().nan_to_num(), second.to_dense().nan_to_num()
    )


def _refuse_batch_statistics(module: nn.Module) -> None:
    for name, layer in module.named_modules():
        is_tracking = getattr(layer, "track_running_stats", False)
        if isinstance(layer, BATCH_NORMS):
            is_usable = is_tracking and (layer.momentum is not None or is_frozen(layer))
        else:
            is_usable = not is_tracking or is_frozen(layer)
        if not is_usable:
            raise ValueError(
                f"the model's layer {name!r} is a {type(layer).__name__}, and of all running "
                "statistics devices keep only those of a batch norm with a momentum"
            )
