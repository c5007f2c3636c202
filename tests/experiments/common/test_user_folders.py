"""Users' files that import the files beside them."""

import pickle
import sys
from importlib import import_module
from pathlib import Path

import pytest

from cflenv.experiments import benchmark
from cflenv.experiments.common.user_code import import_file, import_plugin, run_file

pytestmark = pytest.mark.usefixtures("here")


def write(folder, **files):
    for name, text in files.items():
        path = Path(folder, f"{name}.py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Path(folder, "main.py").resolve()


@pytest.mark.parametrize(
    "main",
    [
        "import tools\ndef value(): return tools.value()",
        "from tools import value",
        "from .tools import value",
        "def value():\n    import tools\n    return tools.value()",
        "import parts.deep\ndef value(): return parts.deep.value()",
        "from parts import deep\nvalue = deep.value",
        "import importlib\nvalue = importlib.import_module('parts.deep').value",
        "import pickle\nvalue = pickle.loads(b'ctools\\nvalue\\n.')",
    ],
)
def test_each_folder_gets_its_own_helpers(main):
    helpers = {
        "tools": "def value():\n    import constants\n    return constants.NAME",
        "parts/deep": "from tools import value",
    }
    paths = [write(name, main=main, constants=f"NAME = {name!r}", **helpers) for name in "ab"]
    search_path, modules = list(sys.path), [import_file(path) for path in paths]
    assert [each.value() for each in modules] == ["a", "b"]
    assert sys.path == search_path
    assert {"tools", "parts", "parts.deep", "constants"}.isdisjoint(sys.modules)
    with pytest.raises(ModuleNotFoundError, match="tools"):
        import_file(write("c", main="import tools"))


def test_a_library_is_not_shadowed():
    main = write("a", main="import pickle, colorsys", pickle="1 / 0", colorsys="1 / 0")
    assert import_file(main).pickle is pickle


def test_a_helper_on_the_search_path_is_shared_only_with_its_own_folder(here, monkeypatch):
    a, b = (write(name, main="import on_path", on_path=f"NAME = {name!r}") for name in "ab")
    monkeypatch.syspath_prepend(here / "a")
    assert import_file(b).on_path.NAME == "b"
    assert import_file(a).on_path is import_module("on_path")
    del sys.modules["on_path"]


def test_a_policy_imports_the_very_plugin_that_was_loaded():
    main = write("a", main="import plugin", plugin="")
    plugin = import_plugin(Path("a/plugin.py"))
    assert import_file(main).plugin is plugin


def test_a_file_that_runs_again_has_fresh_helpers():
    main = write("a", main="from tools import calls\ncalls.append(1)", tools="calls = []")
    assert [run_file(main, main.read_bytes()).calls for _ in range(2)] == [[1], [1]]
    write("a", tools="calls = [0]")
    assert import_plugin(main).calls == [0, 1]


@pytest.mark.processes
@pytest.mark.usefixtures("no_report")
def test_workers_keep_the_helpers_of_two_folders_apart():
    main = "import tools\ndef act(seen): return tools.SIGN * seen['mutual']"
    signs = {"all": 1, "none": -1, "also_none": -1}
    policies = {
        name: f"{write(name, main=main, tools=f'SIGN = {sign}')}:act"
        for name, sign in signs.items()
    }
    results = benchmark(policies, "tiny.toml", seeds=[0], baselines=False, workers=2)
    links = results.episodes.set_index("policy")["links"]
    assert links["all"] > links["none"] == links["also_none"] == 0
