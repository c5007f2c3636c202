"""Several policies on the same episodes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cflenv.experiments.common.output import save_figure, save_json, save_table, versions
from cflenv.experiments.common.statistics import paired_gaps
from cflenv.experiments.evaluation.episodes import evaluate_rounds
from cflenv.policies.players import Player, PolicyLike, as_player
from cflenv.scenario import Scenario

BASELINES = (
    "oracle",
    "trust",
    "bandit",
    "clustered",
    "lowest_loss",
    "best_channel",
    "nearest",
    "random",
    "no_links",
)
FORMAT_VERSION = 1


def compare(
    policies: Mapping[str, PolicyLike],
    scenario: Scenario,
    seeds: Sequence[int],
    out: Path | None,
    track: Callable[[Sequence[Player], str], Iterable[Player]],
) -> pd.DataFrame:
    """Mean results per policy, and by how much the first one's return is above each other's."""
    players = [replace(as_player(policy), name=name) for name, policy in policies.items()]
    results = [
        evaluate_rounds(player, scenario, seeds, num_tests=10 if out else 1)
        for player in track(players, "Evaluating")
    ]
    episodes = pd.concat([each.episodes for each in results], ignore_index=True)
    means = episodes.drop(columns="seed").groupby(["policy", "overrides"], sort=False).mean()
    summary = means.reset_index().merge(paired_gaps(episodes, players[0].name))
    if out:
        from cflenv.experiments.evaluation.figures import comparison_figure

        rounds = pd.concat([each.rounds for each in results], ignore_index=True)
        for name, table in {"summary": summary, "episodes": episodes, "rounds": rounds}.items():
            save_table(table, out / f"{name}.csv")
        about = {"scenario": scenario.to_dict(), "seeds": list(seeds), "versions": versions()}
        save_json({"format_version": FORMAT_VERSION, **about}, out / "evaluation.json")
        trained = out / "learning_curve.csv"
        curve = pd.read_csv(trained, usecols=["steps", "return"]) if trained.exists() else None
        save_figure(comparison_figure(rounds, episodes, curve), out / "results.png")
    return summary
