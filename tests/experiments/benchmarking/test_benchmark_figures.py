"""The figures for a paper."""

from dataclasses import replace

import matplotlib
import numpy as np
import pandas as pd
import pytest
from made_up import results_of
from matplotlib.text import Text
from PIL import Image

from cflenv.experiments.benchmarking import report
from cflenv.experiments.benchmarking.paper import paper_style
from cflenv.experiments.benchmarking.plots import figures, save_figures

# Episodes differ far more than policies, which only a paired gap sees through.
EPISODES = 50 * np.random.default_rng(0).normal(size=(1, 6))


def drawn(results, metrics, curves=False):
    with paper_style():
        return dict(figures(replace(results, metrics=metrics), curves))


def texts(artists):
    return [each.get_text() for each in artists]


def test_gaps_are_paired_and_ordered_with_the_centralized_last():
    levels = {"ours": 0, "weak": -9, "peeks": 5, "near": -1}
    results = results_of({"s": {name: EPISODES + each for name, each in levels.items()}})
    found = drawn(results, ["accuracy"], curves=True)
    (rows,) = found.pop("s_accuracy_gap").axes
    assert texts(rows.get_yticklabels()) == ["near", "weak", "peeks (centralized)"]
    intervals = [line.get_xdata() for line in rows.lines[:6:2]]
    assert intervals == pytest.approx(np.array([[0.01] * 2, [0.09] * 2, [-0.05] * 2]))
    weak = found.pop("s_accuracy_gap_by_round").axes[1]
    assert weak.get_title() == "weak"
    assert weak.lines[0].get_xydata() == pytest.approx(np.array([[1, 0.045], [2, 0.09]]))
    for cost, total in ("time", 2), ("energy", 4):
        (axes,) = found.pop(f"s_accuracy_by_{cost}").axes
        final = (EPISODES.mean() - 9) / 100
        assert axes.lines[1].get_xydata() == pytest.approx(np.outer([0.5, 1], [total, final]))
    assert not found


def test_a_metric_against_a_number_has_the_bands_of_the_summary():
    returns = {(rate,): {"a": EPISODES * float(rate), "b": EPISODES} for rate in ("9", "1", "3")}
    returns["3",]["b"] = None
    results = results_of(returns, ["rate"])
    results.summary.loc[0, "idle_rule"] = True
    found = drawn(results, ["return", "leakage"])
    assert list(found) == ["s_return_by_rate", "s_return_gap_by_rate"]
    (axes,), (legend,) = found["s_return_by_rate"].axes, found["s_return_by_rate"].legends
    assert texts(legend.get_texts()) == ["a", "b", "idle network or rule"]
    own = results.summary.query("policy == 'a'").sort_values("rate")
    first, idle, failed, _ = axes.lines
    assert first.get_xydata().tolist() == own[["rate", "return"]].astype(float).to_numpy().tolist()
    band = axes.collections[0].get_paths()[0].vertices
    assert set(band[:, 1]) == {*own["return_low"], *own["return_high"]}
    assert idle.get_xdata().tolist() == [9]
    assert np.isnan(failed.get_ydata()).tolist() == [False, True, False]
    assert axes.get_xscale() == "log"


def test_a_second_key_gives_the_series_of_one_policy_and_the_files_of_several():
    places = [(rule, attack) for rule in ("mean", "krum") for attack in ("alie", "ipm")]
    keys = ["rule.kind", "attack.kind"]
    alone = results_of({each: {"a": [[index]]} for index, each in enumerate(places)}, keys)
    figure = drawn(alone, ["return"])["s_return_by_attack.kind"]
    assert texts(figure.legends[0].get_texts()) == ["mean", "krum"]
    assert texts(figure.axes[0].get_xticklabels()) == ["alie", "ipm"]
    assert [line.get_ydata().tolist() for line in figure.axes[0].lines[::2]] == [[0, 1], [2, 3]]
    several = results_of({each: {"a": [[1]], "b": [[0]]} for each in places}, keys)
    figure = drawn(several, ["return"])["s_return_gap_by_attack.kind_rule.kind-krum"]
    assert figure.axes[0].get_xlabel() == "attack.kind (rule.kind=krum)"


def test_the_interquartile_mean_is_drawn_as_it_is_saved():
    each = {"oracle": EPISODES + 10, "ours": EPISODES + np.c_[[4, 7]], "no_links": EPISODES}
    results = results_of({"a": each, "b": each})
    (figure,) = drawn(results, ["leakage"]).values()
    saved = results.overall.loc[1, ["iqm_low", "iqm_high"]]
    assert figure.axes[0].lines[2].get_xdata().tolist() == saved.tolist()


def test_names_stay_text_and_inside_the_figure_whatever_the_users_settings(tmp_path):
    names = [r"_$\nope$ 5%", "策", "runs/" + "long" * 30]
    returns = {(key,): dict.fromkeys(names, EPISODES[:, :1]) for key in ("$a^$", "b")}
    results = replace(results_of(returns, ["key"]), metrics=["return"])
    with matplotlib.rc_context({"text.usetex": True}), paper_style():
        _, figure = next(figures(results, curves=False))
        figure.draw_without_rendering()
        assert figure.bbox_inches.padded(0.01).contains(*figure.get_tightbbox().min)
        assert figure.bbox_inches.padded(0.01).contains(*figure.get_tightbbox().max)
    shown = {each.replace("\n", "") for each in texts(figure.findobj(Text))}
    assert {names[0], "<U+7B56>", names[2], "$a^$"} <= shown

    hostile = results_of({"../a": {"a": [[1]], "b": [[2]]}})
    save_figures(replace(hostile, metrics=["return"]), tmp_path / "figures", curves=False)
    assert sorted(each.suffix for each in tmp_path.glob("figures/[!.]*")) == [".pdf", ".png"]


def test_files_fit_a_column_embed_their_fonts_and_follow_the_results(command, here, monkeypatch):
    monkeypatch.setattr(report, "html_report", lambda results, about: "")
    line = "benchmark --scenario tiny.toml --policy nearest --policy no_links --seeds 2 --tests 1"
    line += " --set num_rounds=1 --no-tune --workers 1 --out a"
    assert "did you mean 'leakage'" in command(f"{line} --metric leakag")[2]
    for _ in range(2):
        assert command(f"{line} --metric energy_j")[0] == 0
    assert not (here / "a/earlier").exists()
    pdf = (here / "a/figures/tiny_energy_j_gap.pdf").read_bytes()
    assert b"/FontFile2" in pdf
    assert b"/Type3" not in pdf
    with Image.open(here / "a/figures/tiny_energy_j_gap.png") as image:
        assert image.info["dpi"][0] == pytest.approx(300, abs=1)
        assert 3.2 < image.width / 300 <= 3.5

    command(f"{line} --no-figures")
    assert not list(here.glob("a/figures/*"))
    assert (here / "a/earlier/figures/tiny_energy_j_gap.pdf").read_bytes() == pdf
    assert len(pd.read_csv("a/summary.csv")) == 2
