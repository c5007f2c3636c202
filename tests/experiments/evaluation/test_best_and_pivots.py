"""What LaTeX sets in bold, and the pivots of a grid."""

import re

import pytest
from made_up import results_of

from cflenv.experiments.evaluation.formats import Table, as_latex, as_markdown, as_text
from cflenv.experiments.evaluation.tables import pivots


def bold(table):
    """The names of each row that has bold numbers, with those."""
    rows = [line.split(" & ") for line in as_latex(table).splitlines() if r"\textbf" in line]
    return {
        " ".join(row[: table.header.index("policy") + 1]): re.findall(
            r"\\textbf\{\\boldmath (\S+)\}", " ".join(row).replace("$", "")
        )
        for row in rows
    }


def grid(keys, returns):
    places = {place: {name: [[x]] for name, x in each.items()} for place, each in returns.items()}
    return results_of(places, keys).summary


def test_the_best_ranked_policies_are_bold_in_every_table():
    def returns(**levels):
        levels |= {"oracle": 0, "peeks": -1, "no_links": -10}
        return {name: [[each, each]] for name, each in levels.items()} | {"broken": None}

    results = results_of({"s": returns(a=-2, b=-3), "t": returns(a=-5, b=-5.04)})
    scores, overview, first, second = results.tables()
    assert bold(scores) == {"a": ["65.0", "80.0", "50.0"]}
    assert bold(overview) == {"a": ["-2.0", "-5.0"], "b": ["-5.0"]}
    assert bold(first) == {"a": ["-2.0", "80.0", "-0.020"]}
    assert bold(second)["b"] == ["-5.0", "-0.050"]
    assert "Bold: the best mean" in as_latex(first)
    assert "old" not in as_text(first) + as_markdown(first)


@pytest.mark.parametrize("order", [1, -1])
def test_rules_are_rows_and_attacks_columns_in_whichever_order_they_were_given(order):
    means = {"mean": (1, 4), "krum": (3, 2), "oracle": (9, 9)}
    returns = {
        (rule, attack)[::order]: {"trust": each[index]}
        for rule, each in means.items()
        for index, attack in enumerate(["alie", "ipm"])
    }
    summary = grid(["aggregation.kind", "attack.kind"][::order], returns)
    by_return, by_accuracy = pivots(summary, [])
    assert by_return.header == ["aggregation.kind", "policy", "alie", "ipm"]
    assert [(row[0], *map(float, row[2:])) for row in by_return.rows] == [
        (rule, *each) for rule, each in means.items()
    ]
    assert bold(by_accuracy) == {"mean trust": ["0.040"], "krum trust": ["0.030"]}
    (by_loss,) = pivots(summary.assign(loss=summary["return"]), ["loss"])
    assert bold(by_loss) == {"mean trust": ["1.000"], "krum trust": ["2.000"]}


def test_under_other_keys_policies_compete_in_the_same_conditions():
    returns = {(x, y): {"a": int(x), "b": int(y)} for x in "14" for y in "25"}
    (table,) = pivots(grid(["x", "y"], returns), ["return"])
    assert table.header == ["x", "policy", "2", "5"]
    assert bold(table) == {"1 b": ["2.0", "5.0"], "4 a": ["4.0"], "4 b": ["5.0"]}
    assert not pivots(grid(["x", "y"], {("1", y): {"a": 0} for y in "25"}), [])


def test_columns_that_do_not_fit_a_page_go_on_below_with_the_names():
    table = Table("title", ["name", "a" * 80, "b" * 80], [["x", "1", "2"]], 1)
    rows = [line for line in as_latex(table).splitlines() if line.startswith("x")]
    assert rows == [r"x & 1 \\", r"x & 2 \\"]


def test_a_long_table_goes_on_in_further_floats_and_ends_with_its_notes():
    rows = [[f"x{each}", "1"] for each in range(70)]
    *floats, _ = as_latex(Table("t", ["name", "n"], rows, 1, 10, ["note"])).split(r"\end{table*}")
    assert re.findall(r"x\d+", "".join(floats)) == [name for name, _ in rows]
    assert ["note" in each for each in floats] == [False, False, True]
    assert re.findall(r"\d \\\\\n\\midrule\n(x\d+)", "".join(floats)) == ["x60"]
