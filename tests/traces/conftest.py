from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from cflenv.traces import Trace, read_trace


@pytest.fixture
def load(tmp_path: Path) -> Callable[..., Trace]:
    """Write text or bytes under a file name and read them back as a trace."""

    def write_and_read(name: str, content: str | bytes, **options: Any) -> Trace:
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_trace(path, **options)

    return write_and_read
