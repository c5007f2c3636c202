import pytest


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "train --scenario tiny.toml --steps 1 --scenario=nowhere",
            "--scenario takes one value, got 'tiny.toml' and 'nowhere'",
        ),
        ("list --scenario small --scenario paper --scenario small", "'small' and 'paper'"),
        ("audit --policy none --informed --naive", "--informed/--naive takes one value"),
        ("list --set num_rounds=2 --set num_rounds=3", "--set num_rounds takes one value"),
    ],
)
def test_two_values_for_one_option_are_refused(command, line, message):
    code, out, err = command(line)
    assert (code, out) == (1, "")
    assert message in err


def test_an_option_may_be_repeated_with_its_value(command):
    twice = "--scenario paper --set num_rounds=7 --set name=--scenario " * 2
    assert "num_rounds = 7" in command(f"list {twice}")[1]
