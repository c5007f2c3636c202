"""The rule ``learned`` without attackers, and each defense against a best response to it."""

from dataclasses import dataclass, field
from itertools import product
from pathlib import Path

import pandas as pd

from cflenv.attacks.moves import Level
from cflenv.experiments.common.output import save_table
from cflenv.experiments.common.statistics import bootstrap_interval
from cflenv.experiments.exploitation.library import LIBRARY, Table
from cflenv.experiments.exploitation.worst_case import (
    ALONE,
    BEST_RESPONSE,
    ORACLE,
    RESULTS_NAME,
    exploit,
)
from cflenv.experiments.reproductions.robustness_matches import POLICY, Arena
from cflenv.scenario import load_scenario

CONDITIONS: dict[str, Table] = {
    "alpha 0.5": {},
    "iid": {"partition.kind": "iid"},
    "alpha 0.1": {"partition.alpha": 0.1},
    "shards": {"partition.kind": "shards"},
    # The league plays none of these three.
    "sgd": {"learner.kind": "sgd"},
    "wide": {"model.hidden": [40]},
    "fashion": {"data.source": "fashion_mnist"},
}


@dataclass(frozen=True)
class Defense:
    rule: Table
    num_generations: int
    num_seeds: int
    overrides: Table = field(default_factory=dict)
    knows: Level = "all"


_GUARDED, _LEARNED = {"kind": "guarded"}, {"kind": "learned"}
DEFENSES = {
    "mean": Defense({"kind": "mean"}, 4, 4),
    "clipped_gossip": Defense({"kind": "clipped_gossip", "radius": 0.1}, 8, 4),
    "guarded": Defense(_GUARDED, 12, 8),
    "guarded, local attackers": Defense(_GUARDED, 16, 8, knows="local"),
    "learned": Defense(_LEARNED, 48, 8),
    **{
        f"learned, {name}": Defense(_LEARNED, 8 if name == "wide" else 12, 4, overrides)
        for name, overrides in CONDITIONS.items()
        if overrides
    },
}


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """Each defense's worst cases. All that is finished is kept under ``out``, so a run resumes."""
    short = {"num_rounds": 2} if quick else {}
    conditions = {"shards": CONDITIONS["shards"]} if quick else CONDITIONS
    arenas = {
        name: Arena(out / ".matches", range(2 if quick else 12), overrides | short)
        for name, overrides in conditions.items()
    }
    save_table(without_attackers(arenas), out / "without_attackers.csv")
    defenses = {"learned": Defense(_LEARNED, 1, 1, short)} if quick else DEFENSES
    library = {"none": LIBRARY["none"], "backdoor": LIBRARY["backdoor"]} if quick else LIBRARY
    table = pd.DataFrame(worst_cases(name, each, out, library) for name, each in defenses.items())
    save_table(table, out / "worst_cases.csv")
    return table


def without_attackers(arenas: dict[str, Arena]) -> pd.DataFrame:
    """Each rule's accuracy when all twelve devices behave, and its paired lead over ``mean``."""
    rows = []
    for (name, arena), rule in product(arenas.items(), (_GUARDED, _LEARNED)):
        ours, mean = (arena.play(each, "none")["accuracy"] for each in (rule, {"kind": "mean"}))
        lead = ours - mean
        rows.append((name, rule["kind"], ours.mean(), lead.mean(), *bootstrap_interval(lead)))
    return pd.DataFrame(rows, columns=["condition", "rule", "accuracy", "lead", "low", "high"])


def worst_cases(name: str, defense: Defense, out: Path, library: dict[str, Table]) -> Table:
    """The defense's folder under ``out`` holds all attacks' results, and its best response."""
    folder = out / name.replace(", ", "-").replace(" ", "_")
    if not (folder / RESULTS_NAME).exists():
        # Leakage and the validation loss only take time: the policy reads no reward.
        quiet = {"privacy.kind": "none", "reward.loss_on": "local"}
        exploit(
            POLICY,
            load_scenario({"aggregation": defense.rule, **quiet, **defense.overrides}),
            folder,
            knows=defense.knows,
            num_generations=defense.num_generations,
            seeds=range(defense.num_seeds),
            # The library is all-knowing, and has its row beside the all-knowing attackers.
            library=library if defense.knows == "all" else {"backdoor": library["backdoor"]},
            overwrite=True,
        )
    results = pd.read_csv(folder / RESULTS_NAME, index_col="attack")
    accuracy, worst = results["accuracy"], results.iloc[0]
    scripted = accuracy.drop([BEST_RESPONSE, ORACLE, ALONE])
    return {
        "defense": name,
        "seeds": defense.num_seeds,
        "best_response": accuracy[BEST_RESPONSE],
        "library": scripted.min(),
        "its_worst": scripted.idxmin(),
        "oracle": accuracy[ORACLE],
        "alone": accuracy[ALONE],
        **worst[["to_oracle", "low", "high"]],
        "backdoor_success": results["backdoor_success"]["backdoor"],
    }
