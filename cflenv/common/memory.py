"""How much memory this process may have."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_MEMBERSHIPS, _CONTROL_GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def memory_limit() -> tuple[int, str]:
    """The tightest limit in bytes, and what sets it."""
    return min([(psutil.virtual_memory().total, "the machine"), *_ulimits(), *_quotas()])


def _ulimits() -> Iterator[tuple[int, str]]:
    """Less what is mapped already, which is gigabytes once torch is loaded."""
    process = psutil.Process()
    if not hasattr(process, "rlimit"):
        return
    used = process.memory_info()
    for kind, mapped, flag in (
        (psutil.RLIMIT_AS, used.vms, "v"),
        (psutil.RLIMIT_DATA, used.data, "d"),
    ):
        if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
            yield max(limit - mapped, 0), f"ulimit -{flag}"


def _quotas() -> Iterator[tuple[int, str]]:
    """Of the process's control groups and their ancestors, as containers and Slurm set them."""
    if not _MEMBERSHIPS.exists():
        return
    for line in _MEMBERSHIPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one tree for all controllers, and names none.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = PurePosixPath(path.lstrip("/"))
        for each in (group, *group.parents):
            file = _CONTROL_GROUPS / controllers / each / name
            if file.exists() and (limit := file.read_text().strip()).isdigit():
                yield int(limit), "the container's quota"
