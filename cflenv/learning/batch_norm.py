"""Batch norm whose running statistics are values of a flat model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def is_frozen(layer: nn.Module) -> bool:
    trains = [each.requires_grad for each in layer.parameters()]
    return bool(trains) and not any(trains)


def statistics_of(module: nn.Module) -> dict[str, Tensor]:
    """The running means and variances that training moves, by name."""
    return {
        f"{prefix}.{name}".lstrip("."): getattr(layer, name)
        for prefix, layer in module.named_modules()
        if isinstance(layer, BATCH_NORMS) and layer.track_running_stats and not is_frozen(layer)
        for name in ("running_mean", "running_var")
    }


def set_training(module: nn.Module, is_training: bool) -> None:
    """A frozen layer keeps its statistics."""
    module.train(is_training)
    for layer in module.modules():
        if getattr(layer, "track_running_stats", False) and is_frozen(layer):
            layer.eval()


class Tracking(TorchFunctionMode):
    """Within it, batch norm on any of ``statistics`` writes their new values to ``moved``."""

    def __init__(self, statistics: list[Tensor]) -> None:
        super().__init__()
        self.places = {id(each): place for place, each in enumerate(statistics)}
        self.moved = [each.detach() for each in statistics]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and id(args[1]) in self.places:
            return self._normalized(args[0], self.places[id(args[1])], **kwargs)
        return func(*args, **kwargs or {})

    def _normalized(
        self,
        values: Tensor,
        place: int,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        mean, variance = running_mean, running_variance = self.moved[place : place + 2]
        if training:
            count = values.numel() // values.shape[1]
            if count == 1:
                raise ValueError("batch norm needs a learner.batch_size above 1")
            variance, mean = torch.var_mean(values, [0, *range(2, values.dim())], correction=0)
            self.moved[place : place + 2] = (
                running_mean + momentum * (mean.detach() - running_mean),
                running_variance
                + momentum * (variance.detach() * count / (count - 1) - running_variance),
            )
        # A hostile message can leave a variance below 0.
        scale = (variance.clamp(min=0) + eps).rsqrt() * (1 if weight is None else weight)
        shift = (0 if bias is None else bias) - mean * scale
        per_channel = -1, *[1] * (values.dim() - 2)
        return values * scale.view(per_channel) + shift.view(per_channel)
