"""What the compiled CPU kernels share: their options, their memory and their threads."""

import math
import os
from collections.abc import Callable, Sequence
from functools import cache
from threading import Lock
from types import FunctionType
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

Span = tuple[int, int]
"""The rows that one thread works on, as the arguments of a ``range``."""

# Less work than this does not repay moving its data to another core.
_LEAST_VALUES_PER_THREAD = 100_000
# On some platforms Numba's threads serve one caller at a time.
_threads_in_use = Lock()


def kernel(function: Callable[..., Any], *, parallel: bool = False) -> Any:
    """Compiles a function when it is first called, and keeps the result on disk."""
    # Reordering sums lets loops vectorize; NaN and infinity keep their meaning.
    options = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "parallel": parallel}
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # Neither the package's folder nor the user's cache is writable.
        return numba.njit(function, nogil=True, **options)


def compilable(*tensors: Tensor) -> bool:
    """Whether a CPU kernel can stand in for the torch form."""
    return all(each.is_cpu and not each.requires_grad for each in tensors)


def arrays(*tensors: Tensor) -> list[Any]:
    """The tensors as contiguous arrays, for a kernel."""
    return [each.contiguous().numpy() for each in tensors]


def in_threads(work: Callable[..., None], num_rows: int, num_values: int, *arguments: Any) -> None:
    """Calls ``work(span, *arguments)`` on spans that cover the rows, on as many threads as torch's.

    No row's result depends on its span, so the number of threads changes no bit.

    Args:
        work: A kernel.
        num_rows: Of independent work.
        num_values: About how many values all rows pass over together.
        *arguments: For the kernel.
    """
    count = min(torch.get_num_threads(), num_rows, num_values // _LEAST_VALUES_PER_THREAD)
    if count < 2 or not _threads_in_use.acquire(blocking=False):
        return work((0, num_rows), *arguments)
    try:
        _threaded(work)(count, num_rows, arguments)
    finally:
        _threads_in_use.release()


def filled(
    fill: Callable[..., None], shape: Sequence[int], *arguments: Any, effort: int = 1
) -> Tensor:
    """Has a kernel fill its last argument: a new array of the type of its first.

    The kernel sees it as a matrix, and is given a span of its rows. ``effort`` is about how many
    values it reads for each that it writes.

    NumPy asks for huge pages, where Numba and torch would take a fault for every 4 kB of a large
    result, in every step.
    """
    result = np.empty(shape, arguments[0].dtype)
    rows = result.reshape(math.prod(shape[:-1]), shape[-1])
    in_threads(fill, len(rows), effort * rows.size, *arguments, rows)
    return torch.from_numpy(result)


_work: Any = None  # Each copy of the function below has its own.


def _on_each_span(count: int, num_rows: int, arguments: tuple[Any, ...]) -> None:
    boxed = [arguments]  # A parallel loop takes a list, but no nested tuple.
    for part in numba.prange(count):
        first = num_rows * numba.int64(part)
        _work((first // count, (first + num_rows) // count), *boxed[0])


@cache
def _threaded(work: Any) -> Any:
    """:func:`_on_each_span`, compiled for one kernel.

    It poses as a function of the kernel's file, so that Numba caches and renews the two together.
    """
    # Starting Numba's threads resets the count that it shares with torch.
    num_threads = torch.get_num_threads()
    numba.get_num_threads()
    torch.set_num_threads(num_threads)
    source = work.py_func
    code = _on_each_span.__code__.replace(
        co_filename=source.__code__.co_filename, co_qualname=f"{source.__name__}_in_threads"
    )
    names = {"__name__": source.__module__, "numba": numba, "_work": work}
    return kernel(FunctionType(code, names), parallel=True)


def _forget_threads() -> None:
    """OpenMP's threads do not survive a fork: a child that waited for them would hang forever."""
    _threads_in_use.acquire(blocking=False)
    torch.set_num_threads(1)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_threads)
