"""Attacking a policy's episodes for real, and comparing the fast score with the result."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd
from torch import Tensor

from cflenv.common.tensors import take
from cflenv.experiments.common.output import claim, save_figure, save_table
from cflenv.experiments.evaluation.episodes import chosen_scenario
from cflenv.experiments.leakage.figures import reconstruction_figure
from cflenv.experiments.leakage.tapping import Pick, attack, tap
from cflenv.policies.players import PolicyLike
from cflenv.privacy.dlg import RealAttack, choose_attacks
from cflenv.privacy.wiretap import Tapped
from cflenv.scenario import Scenario, ScenarioLike

_MEASURES = ["tau", "psnr_db", "labels"]


def audit(
    policy: PolicyLike,
    scenario: ScenarioLike | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    seeds: Iterable[int] = range(4),
    num_victims: int = 25,
    attacks: Sequence[str] | None = None,
    iterations: int = 300,
    restarts: int = 1,
    informed: bool = True,
    overwrite: bool = False,
) -> pd.DataFrame:
    """A row for the blind guess, for each attack, for the fast score and for the strongest attack.

    The row ``membership`` has the ``auc`` of that inference, where 0.5 is chance.

    ``leakage`` is as in ``evaluate``: a device's worst receiver in a round, 0 if it has none.
    ``leakage_per_batch`` counts a link once for each round whose batch it exposes, so that linking
    seldom earns nothing by itself. The other columns are means over the attacked links.

    Args:
        policy: Anything that ``evaluate`` takes.
        scenario: A scenario, a preset's name or a path; by default as in ``evaluate``.
        out: A folder for ``audit.csv``, ``links.csv`` and ``reconstructions.png``.
        seeds: They name the same episodes as in ``evaluate``.
        num_victims: Pairs of a device and a round per episode, whose links are all attacked.
        attacks: Their kinds. By default all that apply to the model.
        iterations: Of each optimizing attack.
        restarts: Starts per link and attack.
        informed: False attacks the difference of two messages, as Yang's eq. 13 does.
        overwrite: Write to ``out`` even if it holds results.
    """
    scenario, seeds = chosen_scenario(policy, scenario), list(seeds)
    if not seeds or len(set(seeds)) < len(seeds) or num_victims < 1:
        raise ValueError(
            f"an audit needs distinct seeds and a victim at least, got {seeds} and {num_victims}"
        )
    # Refuses settings past their limits before any episode is played.
    RealAttack(iterations=iterations, restarts=restarts)
    num_victims = min(num_victims, scenario.num_rounds * scenario.network.num_honest)
    with nullcontext() if out is None else claim(Path(out), reuse=overwrite) as folder:
        recorded = tap(policy, scenario, seeds, _victims(scenario, num_victims), informed=informed)
        chosen = choose_attacks(recorded.setup, attacks, iterations=iterations, restarts=restarts)
        if recorded.links.empty:
            table = pd.DataFrame({"attack": ["fast score", "real attack"], "links": 0})
            table = table.assign(leakage_per_batch=0.0, leakage=0.0)
        else:
            links, found = attack(recorded, chosen)
            table = _summary(links, len(seeds) * num_victims)
        if folder:
            save_table(table, folder / "audit.csv")
            links_path, figure_path = folder / "links.csv", folder / "reconstructions.png"
            if recorded.links.empty:
                # An overwritten audit's files would pass for this one's.
                links_path.unlink(missing_ok=True)
                figure_path.unlink(missing_ok=True)
            else:
                save_table(links, links_path)
                save_figure(reconstruction_figure(recorded, links, chosen, found), figure_path)
    return table


def _victims(scenario: Scenario, count: int) -> Pick:
    """Every link of ``count`` pairs of a device and a round, which the seed alone decides."""
    shape = scenario.num_rounds, scenario.network.num_honest

    def pick(tapped: Tapped) -> Tensor:
        draws = tapped.random.at_round(0).uniform("audited", *shape)
        threshold = draws.flatten(1).kthvalue(count, keepdim=True).values
        audited = draws[:, int(tapped.random.round[0])] <= threshold
        return take(audited, tapped.view.sender.clamp(max=shape[1] - 1))

    return pick


def _summary(links: pd.DataFrame, num_victims: int) -> pd.DataFrame:
    def row(name: str, rows: pd.DataFrame, leakage: pd.Series) -> dict[Any, Any]:
        victim = [rows["seed"], rows["round"], rows["victim"]]
        per_batch = leakage * rows["num_rounds"]
        return {
            "attack": name,
            "links": len(rows),
            "leakage_per_link": leakage.mean(),
            "leakage_per_batch": per_batch.groupby(victim).max().sum() / num_victims,
            "leakage": leakage.groupby(victim).max().sum() / num_victims,
        }

    def measured(name: str, rows: pd.DataFrame, leakage: pd.Series) -> dict[Any, Any]:
        means = rows[_MEASURES].mean().to_dict()
        return means | {"diverged": rows["diverged"].sum()} | row(name, rows, leakage)

    best = links.sort_values("leakage", ascending=False).drop_duplicates("link")
    blind = best[["tau_blind", "psnr_blind_db", "labels_blind"]].mean().set_axis(_MEASURES)
    table = pd.DataFrame(
        [
            {"attack": "blind guess", "links": len(best), **blind, "diverged": None},
            *(
                measured(str(kind), rows, rows["leakage"].fillna(1))
                for kind, rows in links.groupby("attack", sort=False)
            ),
            {"attack": "membership", "links": len(best), "auc": best["membership_auc"].mean()},
            row("fast score", best, best["estimate"]),
            measured("real attack", best, best["strongest"]),
        ]
    )
    return table.astype({"diverged": "Int64"})
