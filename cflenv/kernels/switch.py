"""The one way into a kernel, and the switch that closes it."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cflenv.kernels.compiler import compiled

KERNELS: dict[str, Kernel] = {}
VECTORS = torch.backends.cpu.get_cpu_capability()


class Kernel:
    """A compiled function of arrays. It checks no bounds."""

    supported = True
    """Whether this CPU has the instructions that it needs."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.enabled = self.supported and os.environ.get("CFLENV_KERNELS") != "0"
        self.compiled = compiled(function)
        KERNELS[function.__name__] = self

    def accepts(self, *tensors: Tensor) -> bool:
        """Whether the kernel may stand in for the torch form, on these tensors."""
        return self.enabled and all(each.is_cpu and not each.requires_grad for each in tensors)

    def __call__(self, *arguments: Any) -> tuple[Tensor, ...]:
        """Runs a kernel that returns its arrays."""
        return tuple(map(torch.from_numpy, self.compiled(*_arrays(arguments))))

    def fill(self, shape: Sequence[int], *arguments: Any, dtype: Any = None) -> Tensor:
        """Runs a kernel that fills its last argument: a flat array, of the type of its first."""
        given = _arrays(arguments)
        # NumPy asks for huge pages, where Numba would take a fault for every 4 kB in every step.
        result = np.empty(shape, dtype or given[0].dtype)
        self.compiled(*given, result.ravel())
        return torch.from_numpy(result)


def _arrays(arguments: Sequence[Any]) -> list[Any]:
    return [each.contiguous().numpy() if isinstance(each, Tensor) else each for each in arguments]


class TiledKernel(Kernel):
    supported = VECTORS in ("AVX2", "AVX512")


@contextmanager
def disabled(*names: str) -> Iterator[None]:
    """Turns off the named :data:`KERNELS`, or else all, in every thread of this process."""
    before = {KERNELS[name]: KERNELS[name].enabled for name in names or KERNELS}
    for kernel in before:
        kernel.enabled = False
    try:
        yield
    finally:
        for kernel, enabled in before.items():
            kernel.enabled = enabled
