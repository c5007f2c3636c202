"""The tricks that expose attackers who accept every link fail against those that are agents."""

import pandas as pd
import pytest
from scenarios import tiny

from cflenv.experiments import evaluate
from cflenv.experiments.reproductions import attackers
from cflenv.experiments.reproductions.attacker_cues import POLICIES, detection_auc, one_end_asks


def scenario(links):
    attack = {"kind": "ipm", "reported_loss": "forged", "links": links}
    return tiny({"attack": attack, "privacy.kind": "none", "num_rounds": 3})


def test_when_one_end_asks_only_attackers_that_accept_every_link_get_one():
    accepting, agents = (
        evaluate(one_end_asks, scenario(each), range(4)) for each in ("all", "policy")
    )
    assert accepting["links"].mean() == accepting["byzantine_links"].mean() > 0.3
    assert agents["links"].mean() == 0


def test_other_rows_name_the_attackers_unless_these_have_rows_too():
    accepting, agents = (
        detection_auc(POLICIES["random"], scenario(each), 100) for each in ("all", "policy")
    )
    assert accepting["all rows"] > 0.99
    assert agents["all rows"] == pytest.approx(0.5, abs=0.05)


def test_a_quick_run_has_a_row_for_each_case_and_rule(tmp_path):
    cues = attackers.reproduce(tmp_path, quick=True)
    assert cues["own row"].between(0, 1).all()
    assert pd.read_csv(tmp_path / "harm.csv")["rule"].tolist() == ["mean", "median"]
