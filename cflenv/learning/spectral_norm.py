"""Spectral normalization without torch's running estimate, which evaluation mode stops."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrizations import _SpectralNorm
from torch.nn.utils.spectral_norm import SpectralNorm


def make_spectral_norms_exact(module: nn.Module) -> None:
    for layer in list(module.modules()):
        for name, child in list(layer.named_children()):
            if isinstance(child, _SpectralNorm):
                layer.add_module(name, _Parametrization(child.dim))
        for key, hook in layer._forward_pre_hooks.items():
            if isinstance(hook, SpectralNorm):
                layer._forward_pre_hooks[key] = _Hook(hook.name, dim=hook.dim)


class _Parametrization(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight: Tensor) -> Tensor:
        return _normalized(weight, self.dim)


class _Hook(SpectralNorm):
    def compute_weight(self, module: Any, do_power_iteration: bool) -> Tensor:
        return _normalized(getattr(module, f"{self.name}_orig"), self.dim)


def _normalized(weight: Tensor, dim: int) -> Tensor:
    matrix = weight.movedim(dim, 0).reshape(weight.shape[dim], -1)
    # The decomposition raises on a model that has diverged.
    return weight / torch.linalg.matrix_norm(matrix.nan_to_num(0, 0, 0), 2)
