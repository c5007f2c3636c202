from pathlib import Path

from cflenv.experiments.common.user_code import import_file
from cflenv.experiments.common.user_folders import folder_of

PLUGIN = """
import pathlib, cflenv, font_library
pathlib.Path("scratch.txt").write_text("output")
for name in "data.txt", "scratch.txt", "mine.egg-info/entry_points.txt", cflenv.__file__:
    pathlib.Path(name).read_bytes()
"""


def test_only_what_the_users_code_reads_is_an_input(here, monkeypatch):
    files = {
        "plugin.py": PLUGIN,
        "data.txt": "",
        "mine.egg-info/entry_points.txt": "",
        "site-packages/font_library.py": "open('fonts.json').close()",
        "fonts.json": "",
    }
    for name, text in files.items():
        (here / name).parent.mkdir(exist_ok=True)
        (here / name).write_text(text)
    monkeypatch.syspath_prepend(here / "site-packages")
    read = folder_of(import_file(here / "plugin.py").__name__).read
    assert {Path(path).name for path in read.digests} == {"plugin.py", "data.txt"}
    assert not read.have_changed()
    (here / "data.txt").write_text("other")
    assert read.have_changed()
