"""Several policies on the same episodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cflenv.experiments.common.labels import labelled
from cflenv.experiments.common.output import save_figure, save_json, versions
from cflenv.experiments.common.publishing import publishing
from cflenv.experiments.evaluation.episodes import evaluate_rounds
from cflenv.experiments.evaluation.saving import ABOUT_POLICIES, FORMAT_VERSION, save_tables
from cflenv.experiments.evaluation.summary import KEYS, summarize
from cflenv.experiments.evaluation.tables import comparison_table
from cflenv.policies.baselines import Baseline
from cflenv.policies.players import Player, PolicyLike, as_player
from cflenv.scenario import Scenario

BASELINES = (
    *("planner", "oracle", "local_matching", "pairing", "rotation", "trust", "bandit", "clustered"),
    *("lowest_loss", "best_channel", "nearest", "random", "no_links"),
)


def suited(scenario: Scenario) -> list[str]:
    return [kind for kind in BASELINES if Baseline.kinds[kind].suits(scenario)]


def compare(
    policies: Mapping[str, PolicyLike],
    scenario: Scenario,
    seeds: Sequence[int],
    out: Path | None,
    track: Callable[[Sequence[Player], str], Iterable[Player]],
) -> pd.DataFrame:
    """Mean results per policy, and by how much the first one's return is above each other's."""
    players = [
        replace(as_player(policy, scenario), name=name)
        for name, policy in labelled("policy", policies.items()).items()
    ]
    results = [
        evaluate_rounds(player, scenario, seeds, num_tests=10 if out else 1)
        for player in track(players, "Evaluating")
    ]
    episodes = pd.concat([each.episodes for each in results], ignore_index=True)
    keyed = episodes.assign(scenario="", variant="", run=0)
    summary = summarize(keyed[KEYS].drop_duplicates(ignore_index=True), keyed)
    summary = summary.drop(columns=["scenario", "variant"])
    if out:
        from cflenv.experiments.evaluation.figures import comparison_figure

        rounds = pd.concat([each.rounds for each in results], ignore_index=True)
        about = {
            "format_version": FORMAT_VERSION,
            "scenario": scenario.to_dict(),
            "seeds": list(seeds),
            "versions": versions(),
            "policies": summary[["policy", *ABOUT_POLICIES]].to_dict("records"),
        }
        trained = out / "learning_curve.csv"
        curve = pd.read_csv(trained, usecols=["steps", "return"]) if trained.exists() else None
        # The caller has claimed the folder, so it holds results only if they may be replaced.
        with publishing(out, overwrite=True) as folder:
            save_tables(summary, episodes, rounds, [comparison_table(summary)], folder)
            save_json(about, folder / "evaluation.json")
            save_figure(comparison_figure(rounds, episodes, curve), folder / "results.png")
    return summary
