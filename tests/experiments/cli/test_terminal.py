import io
import sys
import tomllib

import pandas as pd
import pytest
from typer.main import get_command

from cflenv.experiments import cli
from cflenv.experiments.cli import terminal

NAME = "⌊é😀"


@pytest.fixture
def under_cp1252(here, monkeypatch):
    def run(*words):
        out, err = (io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True) for _ in range(2))
        with monkeypatch.context() as patch:
            for name, value in {"argv": ["cflenv", *words], "stdout": out, "stderr": err}.items():
                patch.setattr(sys, name, value)
            with pytest.raises(SystemExit) as stop:
                cli.main()
        assert stop.value.code == 0, err.buffer.getvalue()
        return out.buffer.getvalue()

    return run


def test_help_lists_and_tables_print_under_a_code_page(under_cp1252, here):
    for name in get_command(cli.app).commands:
        assert b"Usage" in under_cp1252(name, "--help")
    assert b"top_half" in under_cp1252("list")
    (here / f"{NAME}.py").write_text("def act(seen): return seen['mutual']")
    options = "--scenario", "tiny.toml", "--seeds", "1", "--policy", f"{NAME}.py:act"
    assert "é".encode("cp1252") in under_cp1252("evaluate", *options)


def test_a_printed_scenario_is_toml_under_a_code_page(under_cp1252):
    assert tomllib.loads(under_cp1252("list", "--set", f"name={NAME}").decode())["name"] == NAME


def test_a_small_number_keeps_its_digits(capsys):
    values = [1.23e-5, -4.56e-4, 0.00149, 0.0, 0.738]
    terminal.show(pd.DataFrame({"energy_j": values}), as_json=False)
    shown = capsys.readouterr().out.split()[-len(values) :]
    assert list(map(float, shown)) == values


def test_control_characters_do_not_reach_the_terminal(command, capsys):
    name = "a\x1b[2J\x9b\x07\u202e"
    terminal.show(pd.DataFrame({name: [name]}), as_json=False, note=name)
    shown = [*capsys.readouterr(), command(f"evaluate --policy runs/{name}")[2]]
    for text in shown:
        assert r"a\x1b[2J\x9b\x07\u202e" in text
        assert text.replace("\n", "").isprintable()
