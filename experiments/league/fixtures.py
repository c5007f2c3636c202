"""The conditions that the league draws its matches from.

The learner ``sgd``, models wider than the default and Fashion-MNIST are left out, to test on.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy.ndimage import gaussian_filter

from cflenv.experiments.exploitation.library import LIBRARY, Table
from cflenv.learning.dataset import Dataset
from cflenv.learning.sources import EMBEDDED, read_dataset
from cflenv.policies.baselines.simple import Nearest, Random, Ranking

_LINKS = (*[Nearest()] * 5, Nearest(num_links=2), Nearest(num_links=4), Random())
_HARDSHIPS: tuple[Table, ...] = (
    {"radio.bits_per_value": 6},
    {"clock.kind": "event"},
    {"privacy.clip_norm": 1.0, "privacy.noise_multiplier": 0.003},
)
_AS_IT_IS: tuple[Table, ...] = ({},)
_SCALED = ("ipm", "alie", "dissensus", "min_max")

GROUPS: dict[str, list[Table]] = {
    "none": [LIBRARY["none"]],
    "library": list(LIBRARY.values()),
    "searching": [
        {"kind": kind, "search": True, "anchor": anchor}
        for kind in (*_SCALED, "alie", "alie", "fang_krum", "spectral")
        for anchor in ("victim", "own")
    ],
    # A backdoor is planted within three rounds, and its sender then has nothing left to hide.
    # So some matches stop early.
    "implant": [LIBRARY["backdoor"]],
    "backdoor": [LIBRARY["backdoor"]],
}


def one_of[T](options: Sequence[T], generator: np.random.Generator) -> T:
    return options[int(generator.integers(len(options)))]


def conditions(generator: np.random.Generator) -> tuple[Ranking, Table]:
    """A policy, and overrides of ``small``. Half of the draws keep its data, model and learner."""

    def pick[T](*options: T) -> T:
        return one_of(options, generator)

    alphas = 0.5, 0.5, 0.5, 0.1, 0.1, _log_uniform(0.05, 0.5, generator), generator.uniform(0.3, 2)
    splits: list[Table] = [{"kind": "dirichlet", "alpha": alpha} for alpha in alphas]
    splits += [
        {"kind": "iid"},
        *({"kind": "shards", "shards_per_device": n} for n in (2, pick(2, 3))),
    ]
    overrides: Table = {
        "partition": pick(*splits),
        "network.num_byzantine": pick(2, 4, 4, 4, 6),
        "attack.links": pick("all", "all", "policy"),
        # These only save time: the policies read neither rewards nor memories.
        "privacy.kind": "none",
        "reward.loss_on": "local",
        "observation.kind": "yang",
    }
    if generator.random() < 0.5:
        bayes = {"kind": "bayes", "likelihood_weight": _log_uniform(6, 30, generator)}
        learner: Table = pick(bayes, bayes, bayes | {"local_steps": 2}, {"kind": "meta"})
        overrides |= {
            "learner": learner | {"batch_size": pick(8, 16, 16, 24)},
            "model.hidden": pick([8], [12], [16], [16], [12, 12]),
            "data.source": pick(EMBEDDED, _smudged_digits()),
            "data.downsample": pick(2, 3, 4),
        }
    return pick(*_LINKS), overrides


def scripted_attack(group: str, generator: np.random.Generator) -> Table:
    """Overrides for an attack of one of the :data:`GROUPS`, at times changed or in bursts."""
    attack = dict(one_of(GROUPS[group], generator))
    if attack["kind"] in ("backdoor", "label_flip"):
        attack["boost"] = generator.uniform(1, 3)
    if attack["kind"] == "backdoor":
        attack |= {
            "target": int(generator.integers(10)),
            "patch_size": one_of((2, 3, 3), generator),
        }
    if attack["kind"] in _SCALED and generator.random() < 0.5:
        attack["strength"] = _log_uniform(0.5, 6, generator)
    if group == "implant":
        return {"num_rounds": 8, **_dotted(attack)}
    timing = one_of(({"start_round": 30}, {"quiet_rounds": 3}, *_AS_IT_IS * 6), generator)
    return one_of((*_HARDSHIPS, *_AS_IT_IS * 15), generator) | _dotted(attack | timing)


def _dotted(attack: Table) -> Table:
    return {f"attack.{key}": value for key, value in attack.items()}


def _log_uniform(low: float, high: float, generator: np.random.Generator) -> float:
    return float(low * (high / low) ** generator.random())


@cache
def _smudged_digits() -> Dataset:
    """Harder than the digits, and with few pixels that are always 0."""
    digits = read_dataset(EMBEDDED)

    def smudged(images: np.ndarray) -> np.ndarray:
        return (2 * gaussian_filter(images / 255, (0, 0, 2.5, 2.5))).clip(0, 1).astype(np.float32)

    return Dataset(smudged(digits.x_train), digits.y_train, smudged(digits.x_test), digits.y_test)
