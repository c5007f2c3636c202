"""Whether anything but its attack exposes an attacker, and whether more of them do more harm."""

from itertools import product
from pathlib import Path

import pandas as pd

from cflenv.experiments.common.output import save_table
from cflenv.experiments.exploitation.library import Table
from cflenv.experiments.reproductions.attacker_cues import POLICIES, detection_auc
from cflenv.experiments.reproductions.robustness_matches import ATTACKS, Arena
from cflenv.scenario import load_scenario

_CASES = [
    *product(["all"], ["guarded"], ["random", "one end asks"]),
    *product(["policy"], ["guarded"], POLICIES),
    # This rule has no verdicts that could show in the receiver's precisions.
    ("policy", "mean", "random"),
]
_COUNTS = (2, 4, 7, 9)
_DEFENSES: dict[str, Table] = {
    "mean": {},
    "median": {"links.kind": "complete", "power.kind": "penalized", "radio.bandwidth_hz": 1e7},
}
"""Each rule, with the links that it is tried on if they are not the three nearest."""


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """How well a classifier names the attackers of ``stealth``. ``harm.csv`` has the rest."""
    short = {"num_rounds": 3} if quick else {}
    rows = []
    for links, rule, name in _CASES:
        changes = {"attack.links": links, "aggregation.kind": rule}
        scenario = load_scenario("stealth", {"privacy.kind": "none", **changes, **short})
        aucs = detection_auc(POLICIES[name], scenario, num_episodes=2 if quick else 48)
        rows.append({**changes, "policy": name, **aucs})
    cues = pd.DataFrame(rows)
    save_table(cues, out / "cues.csv")
    attacks = ["sign_flip"] if quick else list(ATTACKS)
    save_table(_harm(out / ".matches", attacks, short), out / "harm.csv")
    return cues


def _harm(cache: Path, attacks: list[str], overrides: Table) -> pd.DataFrame:
    """Accuracy, or the share of backdoor images resisted, for each number of attackers."""

    def accuracy(rule: str, attack: str, count: int) -> float:
        settings = {"network.num_byzantine": count, **_DEFENSES[rule], **overrides}
        means = Arena(cache, range(3), settings).play({"kind": rule}, attack).mean()
        return 1 - means["backdoor_success"] if attack == "backdoor" else means["accuracy"]

    return pd.DataFrame(
        {"rule": rule, "attack": attack} | {str(n): accuracy(rule, attack, n) for n in _COUNTS}
        for rule, attack in product(_DEFENSES, attacks)
    )
