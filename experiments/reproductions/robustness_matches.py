"""The rules and attacks of the robustness study, how they meet, and how the rules are tuned."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from cflenv.aggregation import Rule
from cflenv.aggregation.quorum import QuorumRule
from cflenv.experiments.common.output import save_json
from cflenv.experiments.evaluation.episodes import evaluate
from cflenv.experiments.exploitation.library import LIBRARY, Table, built_in
from cflenv.policies.baselines.simple import Nearest
from cflenv.scenario import load_scenario

POLICY = Nearest(num_links=3, mutual_only=True)

ATTACKS = LIBRARY | {"agent": {"kind": "agent"}}
TUNING_ATTACKS = ("alie", "sign_flip", "dissensus", "label_flip", "adaptive alie")


def _grid(kind: str, **choices: Sequence[Any]) -> list[Table]:
    tables = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
    return [{"kind": kind, **table} for table in tables]


_STEPS = [[], ["nnm"], ["arc"], ["bucketing"]]
_SHORT = ["keep", "lower_b"]
ALONE: Table = {"kind": "trimmed_mean", "max_byzantine": 1000}
"""A rule that never has enough neighbors, so that every device learns by itself."""

# A device has at most three links here. A b that they can never meet would make any rule `ALONE`,
# which has its own row, so such a b is tried only by the rules that allow no other.
GRIDS: dict[str, list[Table]] = {
    "oracle": _grid("oracle"),
    "guarded": _grid("guarded", max_weight=[1.0, 1.5]),
    "alone": [ALONE],
    "mean": _grid("mean"),
    "trimmed_mean": _grid("trimmed_mean", too_few=_SHORT, before=_STEPS[:3]),
    "weighted_screening": _grid("weighted_screening", self_weight=[0.95, 0.8, 0.5]),
    "byrdie": _grid("byrdie", sweep_rounds=[32, 8, 2]),
    "median": _grid("median", self_weight=[0.9, 0.0], before=_STEPS),
    "geometric_median": _grid("geometric_median", self_weight=[0.9, 0.0], before=_STEPS[:3]),
    "median_of_means": _grid("median_of_means", self_weight=[0.9, 0.5, 0.0]),
    "krum": _grid("krum", too_few=_SHORT),
    "multi_krum": _grid("multi_krum", too_few=_SHORT),
    "bulyan": _grid("bulyan", too_few=_SHORT),
    "block_centerpoint": _grid("block_centerpoint", too_few=_SHORT),
    "ios": _grid("ios", self_weight=[0.9, 0.0], before=_STEPS[:3]),
    "nearest_neighbor_averaging": _grid(
        "nearest_neighbor_averaging", max_byzantine=[2, 1], self_weight=[0.9, None]
    ),
    "clipped_gossip": _grid("clipped_gossip", radius=[0.01, 0.03, 0.1, None]),
    "cs_plus": _grid("cs_plus", self_weight=[0.9, None], too_few=_SHORT),
    "tv_norm": _grid("tv_norm", step_size=[3e-5, 3e-4, 3e-3]),
    "balance": _grid("balance", gamma=[0.03, 0.1, 0.3], kappa=[1.0, 0.0]),
    "zeno_plus_plus": _grid("zeno_plus_plus", min_cosine=[0.4, 0.2, 0.0]),
    "zeno": _grid("zeno", max_byzantine=[2, 1], self_weight=[0.9, None]),
    "ubar": _grid("ubar", self_weight=[0.95, 0.5], honest_share=[0.5, 1.0]),
    "basil": _grid("basil", max_byzantine=[2, 1], self_weight=[0.9, 0.5]),
}
# Any other rule plays with its defaults, but for `centerpoint`, which takes no neural network.
GRIDS |= {kind: _grid(kind) for kind in built_in(Rule) if kind not in {*GRIDS, "centerpoint"}}


def learns_alone(rule: Table) -> bool:
    """Whether the rule needs more neighbors than the policy ever links to."""
    built = Rule.build(rule)
    if not isinstance(built, QuorumRule) or built.too_few != "keep":
        return False
    return bool(built.withstands(torch.tensor(POLICY.num_links), 1000) < built.max_byzantine)


@dataclass(frozen=True)
class Arena:
    """Plays rules against attacks on ``small``, and keeps each result in ``cache``."""

    cache: Path
    seeds: Sequence[int]
    overrides: Table = field(default_factory=dict)
    evaluation: bool = True

    def play(self, rule: Table, attack: str) -> pd.DataFrame:
        """A row per seed, with the accuracy and, for a backdoor, its success."""
        rule = ALONE if learns_alone(rule) else rule
        # No attack reaches these, so one episode stands for all.
        if rule in (ALONE, {"kind": "oracle"}) and attack != "backdoor":
            attack = "non_finite"
        overrides = {
            "aggregation": rule,
            "attack": ATTACKS[attack] | {"reported_loss": "forged"},
            # These three only save time: the policy reads neither rewards nor memories.
            "privacy.kind": "none",
            "reward.loss_on": "local",
            "observation.kind": "yang",
            **self.overrides,
        }
        scenario = load_scenario("small", overrides)
        identity = json.dumps([scenario.to_dict(), list(self.seeds), self.evaluation])
        path = self.cache / f"{hashlib.sha256(identity.encode()).hexdigest()[:20]}.json"
        if not path.exists():
            episodes = evaluate(POLICY, scenario, self.seeds, evaluation=self.evaluation)
            self.cache.mkdir(parents=True, exist_ok=True)
            kept = episodes.filter(["seed", "accuracy", "backdoor_success"])
            save_json(kept.to_dict("list"), path)
        return pd.DataFrame(json.loads(path.read_text()))

    def tune(self, grid: list[Table], attacks: Sequence[str]) -> Table:
        """The settings with the best accuracy under their worst attack.

        A candidate is dropped at the first attack that leaves it no better than the best so far.
        """
        if len(grid) == 1:
            return grid[0]
        order, best, record = list(attacks), grid[0], -1.0
        for rule in grid:
            accuracy: dict[str, float] = {}
            for attack in order:
                accuracy[attack] = self.play(rule, attack)["accuracy"].mean()
                if accuracy[attack] <= record:
                    break
            else:
                best, record = rule, min(accuracy.values())
            order.sort(key=lambda attack: accuracy.get(attack, 1.0))
        return best
