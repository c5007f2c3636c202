"""Replacing a folder's result files, without losing any that cannot be computed again."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from cflenv.common.files import write_atomically
from cflenv.experiments.common.inputs import file_digest
from cflenv.experiments.common.output import set_aside

_DRAFTS = ".drafts"
_WRITTEN = ".written"  # the digests of the files as they were published


@contextmanager
def publishing(out: Path, *, overwrite: bool, optional: Iterable[str] = ()) -> Iterator[Path]:
    """A folder to write to, whose files then replace those of the same names in ``out``.

    If that would lose anything, the present files are first set aside together. ``overwrite`` gives
    up only those that nobody has edited. An ``optional`` file goes if no new one takes its place.
    """
    drafts = out / _DRAFTS
    shutil.rmtree(drafts, ignore_errors=True)
    drafts.mkdir()
    try:
        yield drafts
        files = sorted(file for file in drafts.rglob("*") if file.is_file())
        new = {file.relative_to(drafts).as_posix(): str(file_digest(file)) for file in files}
        old = {
            name: str(file_digest(out / name))
            for name in [*new, *optional]
            if (out / name).exists()
        }
        record = out / _WRITTEN
        given_up = record.read_text(errors="replace") if overwrite and record.exists() else ""
        if any(digest != new.get(name) and digest not in given_up for name, digest in old.items()):
            set_aside(out, old)
        for name in old.keys() - new.keys():
            (out / name).unlink(missing_ok=True)
        for name in new:
            (out / name).parent.mkdir(exist_ok=True)
            (drafts / name).replace(out / name)
        write_atomically(record, "\n".join(new.values()).encode())
    finally:
        shutil.rmtree(drafts)
