import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import cflenv

PACKAGE = Path(cflenv.__file__).parent
# Lowest first. A name may import those of lower layers, and none of its own.
LAYERS = {
    "": [
        {"kernels"},
        {"common"},
        {"traces"},
        {"aggregation", "attacks", "learning", "network", "privacy"},
        {"action", "observation", "reward", "vary"},
        {"presets"},
        {"scenario"},
        {"simulation"},
        {"envs"},
        {"policies"},
        {"experiments"},
    ],
    "simulation": [
        {"agents", "bandwidth", "devices", "metrics"},
        {"footprint", "local_data", "protocol", "reception", "senders", "variation"},
        {"adversary", "receivers"},
        {"state"},
        {"espionage"},
        {"round"},
        {"calibration", "groups", "sensing"},
        {"ground_truth"},
    ],
}


def sources():
    # glob does not follow the links to policies and experiments.
    folders = [each for each in PACKAGE.iterdir() if each.is_dir()]
    paths = [*PACKAGE.glob("*.py"), *(path for each in folders for path in each.rglob("*.py"))]
    return {
        ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
        for path in paths
    }


SOURCES = sources()


def imports_of(module):
    """The modules that it imports anywhere, in functions and for type checkers too."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text("utf-8"))):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "cflenv":
            for alias in node.names:
                name = f"{node.module}.{alias.name}".removeprefix("cflenv.")
                yield name if name in SOURCES else name.rpartition(".")[0]
        elif isinstance(node, ast.Import):
            names = (alias.name for alias in node.names)
            yield from (name[7:] for name in names if name.startswith("cflenv."))


IMPORTS = {module: set(imports_of(module)) - {""} for module in SOURCES}


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_one_way(package):
    prefix = f"{package}." if package else ""
    layer = {name: index for index, names in enumerate(LAYERS[package]) for name in names}

    def members(modules):
        inside = (each.removeprefix(prefix) for each in modules if each.startswith(prefix))
        return {each.split(".")[0] for each in inside} - {"__init__"}

    assert members(SOURCES) <= layer.keys()
    for module, imported in IMPORTS.items():
        for name in members([module]):
            assert [each for each in members(imported) - {name} if layer[each] >= layer[name]] == []


def test_no_imports_form_a_cycle():
    TopologicalSorter(IMPORTS).prepare()


@pytest.mark.parametrize("module", [each for each in SOURCES if each.startswith("simulation.")])
def test_the_simulation_does_not_branch_on_kinds(module):
    source = SOURCES[module].read_text("utf-8")
    assert ".kind" not in source
    assert "isinstance" not in source


def test_only_the_kernels_import_a_compiler():
    importing = re.compile(r"^\s*(from|import) (numba|llvmlite)\b", re.MULTILINE)
    users = {name for name, path in SOURCES.items() if importing.search(path.read_text("utf-8"))}
    assert {name.split(".")[0] for name in users} == {"kernels"}
