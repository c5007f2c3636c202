"""The memory check obeys the limits of the process, and not only the machine's."""

import psutil
import pytest

import cflenv
from cflenv.common import memory


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs rlimit")
def test_ulimit_counts_less_what_is_mapped():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 10**9, before[1]))
    try:
        with pytest.raises(MemoryError, match=r"ulimit -v allows (1\.0|0\.\d) GB"):
            cflenv.batched_env("small", 600)
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": 10**8}),
        ("0::/slurm/job", {"slurm/job/memory.max": "max", "slurm/memory.max": 10**8}),
        ("5:cpu:/a\n4:memory:/docker/a", {"memory/memory.limit_in_bytes": 10**8}),
    ],
)
def test_a_quota_counts_wherever_it_is_set(membership, files, tmp_path, monkeypatch):
    for name, content in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(memory, "_CONTROL_GROUPS", tmp_path)
    cflenv.batched_env("small", 1)
    with pytest.raises(MemoryError, match=r"quota allows 0\.1 GB"):
        cflenv.batched_env("small", 100)
