"""Running under torch settings of our own, and leaving the caller's as they were."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

if hasattr(os, "register_at_fork"):
    # OpenMP's threads do not survive a fork: a child that waited for them would hang forever.
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if before != count:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if before != count:
            torch.set_num_threads(before)


@contextmanager
def standard_settings() -> Iterator[None]:
    """One thread, float32 and no autocast. It also serves as a decorator.

    Our operations are small. A second thread gains little on them, and each one waits for it, so
    they take dozens of times as long as soon as another program needs that thread's core.
    """
    with ExitStack() as stack:
        stack.enter_context(threads(1))
        if (dtype := torch.get_default_dtype()) != torch.float32:
            stack.callback(torch.set_default_dtype, dtype)
            torch.set_default_dtype(torch.float32)
        for device_type in filter(torch.is_autocast_enabled, ("cpu", "cuda", "mps")):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        yield


def check_torch_device(name: str | torch.device) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"torch_device {str(name)!r} cannot be used: {reason}") from None
