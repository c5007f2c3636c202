"""What each defense does to real attacks, and how well the fast score follows them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from cflenv.experiments.common.output import save_figure, save_table
from cflenv.experiments.evaluation.episodes import evaluate
from cflenv.experiments.leakage import calibration, controls, trials
from cflenv.experiments.leakage.audit import audit
from cflenv.experiments.leakage.figures import agreement_figure, defense_figure
from cflenv.experiments.training.ppo import train
from cflenv.policies.baselines.simple import Clustered, LowestLoss
from cflenv.policies.baselines.trust import Oracle
from cflenv.policies.players import PolicyLike
from cflenv.scenario import load_scenario
from cflenv.simulation.protocol import epsilon

TRAINING_STEPS = 700_000
# The study keeps its own settings, so that its figures do not move when the defaults are tuned.
TRAINING_SETTINGS = {
    "n_steps": 50,
    "n_epochs": 3,
    "learning_rate": 3e-3,
    "gae_lambda": 0.8,
    "ent_coef": 0.0,
}


@dataclass(frozen=True)
class Defense:
    """A change to the preset ``private``, or another policy on it."""

    family: str
    setting: str
    overrides: Mapping[str, Any] = field(default_factory=dict)
    policy: PolicyLike = field(default_factory=Oracle)
    num_victims: int = 4  # per episode

    def measure(self, seeds: Sequence[int], iterations: int = 300) -> dict[Any, Any]:
        scenario = load_scenario("private", self.overrides)
        episodes = evaluate(self.policy, scenario, seeds)
        table = audit(
            self.policy,
            scenario,
            seeds=seeds,
            num_victims=self.num_victims,
            attacks=trials.MAIN_ATTACKS,
            iterations=iterations,
        ).set_index("attack")
        return {
            "defense": self.family,
            "setting": self.setting,
            "accuracy": episodes["accuracy"].mean(),
            **table.loc["real attack"].filter(regex="links|leakage").to_dict(),
            "fast_score": table.loc["fast score", "leakage"],
            "epsilon": epsilon(scenario),
        }


def defenses(trained: PolicyLike) -> Iterator[Defense]:
    policies = {"trained": trained, "lowest_loss": LowestLoss(), "clustered": Clustered()}
    for name, policy in policies.items():
        yield Defense("link choice", name, policy=policy, num_victims=25)
    yield Defense("link choice", "oracle", num_victims=8)
    yield Defense("learner", "sgd", {"learner.kind": "sgd", "learner.learning_rate": 0.1})
    for size in (1, 16):
        batch = {"learner.batch_size": size, "learner.likelihood_weight": 320 / max(size, 4)}
        yield Defense("batch size", f"batch {size}", batch)
    steps = {"learner.local_steps": 4, "learner.likelihood_weight": 20}
    yield Defense("local steps", "4 steps", steps)
    for multiplier in (0.003, 0.01, 0.03):
        noise = {"privacy.clip_norm": 1.0, "privacy.noise_multiplier": multiplier}
        yield Defense("noise", f"σ = {multiplier}", noise)


def attackers(policy: PolicyLike, seeds: Sequence[int]) -> pd.DataFrame:
    """Yang's own attack beside better-informed and stronger ones, on the same links."""
    settings: dict[str, Any] = {
        "num_victims": 3,
        "attacks": ("dlg", "factorization", "overcomplete"),
    }
    rows = {
        name: audit(policy, "private", seeds=seeds, informed=name == "informed", **settings)
        for name in ("naive", "informed")
    }
    return pd.concat(rows, names=["attacker"]).reset_index(level=0)


def agreement_table(links: pd.DataFrame) -> pd.DataFrame:
    core = links[links["trial"] == "core"]
    groups = {
        "core": core,
        **{f"core, batch {size}": rows for size, rows in core.groupby("batch_size")},
        **{f"core, {kind}": rows for kind, rows in core.groupby("learner")},
        **{f"core, {name}": rows for name, rows in core.groupby("situation")},
        **{str(name): rows for name, rows in links.groupby("trial", sort=False)},
    }
    table = pd.DataFrame({name: calibration.agreement(rows) for name, rows in groups.items()}).T
    return table.astype({"links": int}).rename_axis("links_of").reset_index()


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """Writes each study's table and figure, and returns the defenses' table."""
    out.mkdir(parents=True, exist_ok=True)
    if quick:
        seeds, iterations, policy = range(1), 5, "lowest_loss"
        short = {"num_rounds": 3}
        checked = [trials.Trial("core", samples=[trials.Sample((0, 2), 2, 3)])]
        chosen = [
            replace(each, overrides={**each.overrides, **short}, num_victims=2)
            for each in list(defenses(policy))[1::8]
        ]
    else:
        seeds, iterations, policy = range(16), 300, str(out / "policy")
        train("private", policy, steps=TRAINING_STEPS, ppo_settings=TRAINING_SETTINGS)
        checked, chosen = list(trials.checked_trials()), list(defenses(policy))
        save_table(controls.speed(64), out / "speed.csv")
        save_table(attackers(LowestLoss(), seeds), out / "attackers.csv")

    late = (2,) if quick else (90, 95, 99)
    control = controls.positive_control(seeds[:8], (0, 1), late, iterations)
    save_table(control, out / "positive_control.csv")

    links = trials.run(checked, evaluation=True, iterations=iterations)
    core = links[links["trial"] == "core"]
    save_table(links, out / "links.csv")
    save_table(agreement_table(links), out / "agreement.csv")
    save_table(calibration.cells(core), out / "cells.csv")
    save_figure(agreement_figure(core), out / "agreement.png")

    table = pd.DataFrame([each.measure(seeds, iterations) for each in chosen])
    save_table(table, out / "defenses.csv")
    save_figure(defense_figure(table), out / "defenses.png")
    return table
