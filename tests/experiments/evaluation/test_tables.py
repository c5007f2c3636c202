"""What tables say beside the returns, and the files of ``cflenv evaluate``."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scenarios import tiny

from cflenv.experiments import benchmark
from cflenv.experiments.evaluation.comparison import compare
from cflenv.experiments.evaluation.formats import Table, as_latex, as_markdown, as_text
from cflenv.experiments.evaluation.marks import MARKS
from cflenv.experiments.evaluation.tables import comparison_table, tables


def peeks(seen):
    return np.where(np.isin(seen["loss"][:, 1:7], seen["loss"][:, 0]), 1, -1)


def rows_of(table):
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def compared(policies, scenario, out=None):
    return compare(policies, scenario, [0], out, lambda players, description: players)


@pytest.fixture(scope="module")
def results():
    policies = {"peeks": peeks, "oracle": "oracle", "nearest": "nearest", "alone": "no_links"}
    scenarios = {
        "krum": tiny({"aggregation.kind": "krum", "num_rounds": 2}),
        "weak": tiny({"radio.max_power_w": 1e-12, "num_rounds": 2}),
    }
    # Two batches, of which one is checked.
    return benchmark(policies, scenarios, seeds=range(21), tune=False, num_tests=1)


def test_idle_networks_and_rules_are_marked(results):
    summary = results.summary.set_index(["scenario", "policy"])
    assert summary["idle_rule"].to_dict().items() >= {
        (("krum", "nearest"), True),
        (("krum", "alone"), False),
        (("weak", "nearest"), False),
    }
    assert summary["idle_network"]["weak"].tolist() == [True, True, True, False]
    assert not summary["idle_network"]["krum"].any()


def test_a_centralized_policy_is_ranked_apart_and_the_oracle_not_at_all(results):
    episodes = results.episodes
    assert episodes["centralized"].equals(episodes["policy"] == "peeks")
    overview, krum, _ = tables(results.summary)
    ranks = {row["policy"]: row["rank"] for row in rows_of(krum)}
    assert (ranks["peeks"], ranks["oracle"]) == ("1", "")
    assert {ranks["nearest"], ranks["alone"]} == {"1", "2"}
    for table in (overview, krum):
        first, *_, last = rows_of(table)
        assert first["marks"].startswith("privileged")
        assert last["marks"].startswith("centralized")
        assert (last["policy"], table.num_apart) == ("peeks", 1)
    assert rows_of(overview)[1]["weak"].endswith("(idle network)")


@pytest.mark.parametrize("write", [as_text, as_markdown, as_latex])
def test_every_format_has_the_legend_and_the_origins(results, write):
    text = write(tables(results.summary)[0])
    assert all(meaning in text for meaning in MARKS.values())
    assert "Tuned for small, which has" in text
    assert "Nothing to tune: alone." in text


def test_a_rule_that_a_baseline_replaces_is_named():
    summary = compared({"mine": "clustered"}, tiny({"aggregation.kind": "krum"}))
    assert comparison_table(summary).notes[-1].endswith("aggregation.kind=balance: mine.")


def test_a_small_energy_keeps_its_digits():
    summary = compared({"nearest": "nearest"}, tiny({"radio.noise_w": 1e-20}))
    (row,) = rows_of(comparison_table(summary))
    assert 0 < 1000 * summary["energy_j"].item() < 0.0005
    assert float(row["energy (mJ)"]) == pytest.approx(1000 * summary["energy_j"].item(), rel=0.05)
    assert float(row["links"]) == pytest.approx(summary["links"].item(), abs=0.005)


def test_a_narrow_terminal_gets_the_columns_in_blocks():
    text = as_text(Table("title", ["name", "first", "second"], [["a", "1", "2"]], 1), width=12)
    assert [line.split() for line in text.splitlines() if "-" not in line] == [
        *(["title"], ["name", "first"], ["a", "1"]),
        *([], ["name", "second"], ["a", "2"]),
    ]


def test_evaluate_saves_inert_names_its_released_columns_and_edited_files(command, here):
    Path("a\x1b[2J.py").write_text("def act(seen): return seen['gain']")
    Path("out").mkdir()
    Path("out/tables.tex").write_text("by hand")
    line = "evaluate --scenario tiny.toml --policy a\x1b[2J.py:act --seeds 1 --out out --overwrite"
    code, printed, _ = command(line)
    assert code == 0
    for text in (printed, *(file.read_text() for file in Path("out").glob("*.csv"))):
        assert r"a\x1b[2J.py:act" in text
        assert "\x1b[2J" not in text
    assert Path("out/earlier/tables.tex").read_text() == "by hand"
    summary = pd.read_csv("out/summary.csv")
    assert summary.columns[0] == "policy"
    assert {"overrides", "return", "accuracy", "gap", "gap_low", "gap_high"} < set(summary)
    assert not json.loads(Path("out/evaluation.json").read_text())["policies"][0]["centralized"]
