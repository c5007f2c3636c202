"""Whether a meta-learned start adapts to unseen digit tasks better than SGD's model.

Every learner gets the same samples per round, and is tuned on training episodes. It is scored with
the preset's adaptation step, and again with the step size that suits it best.
"""

from collections import deque
from collections.abc import Iterator
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from cflenv.experiments.common.output import save_table
from cflenv.experiments.common.statistics import bootstrap_interval
from cflenv.experiments.evaluation.rollout import play
from cflenv.learning.drifting import DriftingClassification
from cflenv.learning.learners import Learner
from cflenv.learning.meta import Meta
from cflenv.learning.online import Online
from cflenv.learning.optimizers import Sgd
from cflenv.policies.baselines.simple import Nearest
from cflenv.scenario import Scenario, load_scenario

SAMPLES_PER_ROUND = 32
ADAPTATION_RATES = (0.1, 0.2, 0.3, 0.4, 0.6)
# The second family is the control: its tasks agree on every label, so one model can serve them all.
FAMILIES = {"drifting labels": {}, "fixed labels": {"data.label_shuffle": 0}}


def _meta(steps: int, beta: float, rate: float, *, hessian: bool = False) -> Meta:
    # With no adapt step the first batch is wasted, so it does not count.
    size = SAMPLES_PER_ROUND // steps // (2 if rate else 1)
    return Meta(
        batch_size=size, local_steps=steps, beta=beta, adaptation_rate=rate, hessian=hessian
    )


CANDIDATES: dict[str, list[Learner]] = {
    "sgd": [
        Sgd(batch_size=SAMPLES_PER_ROUND // steps, local_steps=steps, learning_rate=rate / steps)
        for steps, rate in product((1, 4, 8), (0.3, 0.6, 1.0, 1.5))
    ],
    "sgd, decaying step": [
        _meta(steps, beta / steps, 0) for steps, beta in product((4, 8), (100, 160, 240))
    ],
    "meta, first-order": [
        _meta(steps, beta / steps, rate)
        for (steps, beta), rate in product([(1, 60), (2, 80), (4, 120)], (0.05, 0.15))
    ],
    "meta, Hessian": [
        _meta(steps, beta / steps, rate, hessian=True)
        for (steps, beta), rate in product([(1, 90), (2, 120), (4, 140)], (0.2, 0.4))
    ],
}


def reproduce(out: Path, *, quick: bool = False) -> pd.DataFrame:
    """Writes tuning.csv, and returns each learner's accuracy and its gain over ``sgd``."""
    tuning, rows = [], []
    for family, overrides in list(FAMILIES.items())[: 1 if quick else None]:
        shorter = {"num_rounds": 2} if quick else {}
        scenario = load_scenario("meta", {"privacy.kind": "none", **overrides, **shorter})
        trials = pd.DataFrame(_trials(scenario, quick))
        tuning.append(trials.assign(tasks=family))
        seeds = range(2 if quick else 30)
        rows += [{"tasks": family, **row} for row in _compare(scenario, trials, seeds)]
    save_table(pd.concat(tuning).astype({"settings": str}), out / "tuning.csv")
    table = pd.DataFrame(rows)
    save_table(table, out / "adaptation.csv")
    return table


def _trials(scenario: Scenario, quick: bool) -> Iterator[dict[str, object]]:
    for name, candidates in CANDIDATES.items():
        for learner in candidates[: 1 if quick else None]:
            scores = _accuracies(scenario, learner, range(2 if quick else 4), evaluation=False)
            for rate, accuracy in scores.items():
                yield {
                    "learner": name,
                    "settings": learner,
                    "rate": rate,
                    "accuracy": accuracy.mean(),
                }


def _compare(scenario: Scenario, trials: pd.DataFrame, seeds: range) -> Iterator[dict[str, object]]:
    assert isinstance(scenario.data, Online)
    same = trials[trials["rate"] == scenario.data.adaptation_rate]
    accuracies = cache(lambda learner: _accuracies(scenario, learner, seeds, evaluation=True))
    for adaptation, eligible in {"same": same, "own best": trials}.items():
        winners = trials.loc[eligible.groupby("learner", sort=False)["accuracy"].idxmax()]
        rows = winners.to_dict("records")
        scores = {row["learner"]: accuracies(row["settings"])[row["rate"]] for row in rows}
        for row in rows:
            gain = scores[row["learner"]] - scores["sgd"]
            low, high = bootstrap_interval(gain)
            yield {
                "adaptation": adaptation,
                "learner": row["learner"],
                "local_steps": row["settings"].local_steps,
                "adaptation_rate": row["rate"],
                "accuracy": scores[row["learner"]].mean(),
                "gain": gain.mean(),
                "gain_low": low,
                "gain_high": high,
            }


def _accuracies(
    scenario: Scenario, learner: Learner, seeds: range, *, evaluation: bool
) -> dict[float, np.ndarray]:
    """Each seed's final accuracy on unseen tasks, by the size of the step that adapts to them."""
    steps = play(Nearest(), scenario.override({"learner": learner}), seeds, evaluation=evaluation)
    ((env, _),) = deque(steps, maxlen=1)
    task, scores = env.simulation.devices.task, {}
    assert isinstance(task, DriftingClassification)
    # The links ignore the reward, so the adaptation has no effect on training and can change now.
    for rate in ADAPTATION_RATES:
        task.settings = task.settings.model_copy(update={"adaptation_rate": rate})
        scores[rate] = env.test()["accuracy"].mean(-1).numpy()
    return scores
