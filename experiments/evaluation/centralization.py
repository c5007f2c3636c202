"""Whether a policy's action for a row depends on that row alone.

Some recorded rows are played to the policy again, among other rows that vary. *Controls* vary them
in a way that stirs the policy's own randomness and rounding, and *probes* in a way that also takes
away what it could read from them. A policy that reads one row at a time cannot tell the two apart.
"""

import math
from collections.abc import Iterator
from itertools import chain, combinations, islice, product, repeat

import numpy as np

from cflenv.experiments.common.generators import seeded_generators
from cflenv.experiments.evaluation.recording import Recording, Replay

# The order has no period that a policy's own counters could fall in with.
_IS_CONTROL = (True, False, True, True, False, False, True, False, True)
_MARGIN = 1.2
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-3, 1e-5
_FEW_ROUNDS = 5


def is_centralized(recording: Recording) -> bool:
    """A policy that cannot be replayed has not passed, and so counts as centralized."""
    with seeded_generators(0):
        # A small batch is cheaper, but a policy may not take it, or may act otherwise in it.
        for num_networks in (recording.num_networks, recording.env.num_networks):
            networks = np.resize(recording.rows, (num_networks, recording.env.num_agents))
            kept, trial = _half_of_each(recording.rows[:num_networks]), _Trial()
            try:
                if trial.finds_dependence(_scattering(recording, networks, kept)):
                    return True
                if _disagreement(trial.controls[0], trial.probes[0]).any():
                    # What looks like chance may be read from a fixed place in another network.
                    is_suspect = num_networks > 1 and _repeats_itself(recording, networks)
                    return is_suspect and _Trial().finds_dependence(_replacing(recording, networks))
            except Exception:
                if trial.controls:
                    return True
                continue
            if not _disagreement(trial.controls[0], np.stack(recording.scores)[:, kept]).any():
                return False
    return not trial.controls


class _Trial:
    """Each replay's scores are ``[rounds, rows, k]``."""

    def __init__(self) -> None:
        self.controls: list[np.ndarray] = []
        self.probes: list[np.ndarray] = []

    def finds_dependence(self, replays: Iterator[Replay]) -> bool:
        """Whether every probe is farther from every control than any two controls are apart."""
        num_rounds = None
        for is_control, replay in zip(_IS_CONTROL, replays, strict=True):
            scores = np.stack(list(islice(replay, num_rounds)))
            (self.controls if is_control else self.probes).append(scores)
            across = [_disagreement(*pair) for pair in product(self.controls, self.probes)]
            within = [_disagreement(*pair) for pair in combinations(self.controls, 2)]
            noise = np.max(within, 0) if within else np.zeros(1)
            if across and not (np.min(across, 0) > _MARGIN * noise).any():
                return False
            if within and not noise.any() and not num_rounds:
                # With no noise to outweigh, the others can stop soon after the first difference.
                pairs = zip(self.controls[0], self.probes[0], strict=True)
                first = np.argmax([_disagreement(*pair).any() for pair in pairs])
                num_rounds = 2 * int(first) + _FEW_ROUNDS
                for found in (self.controls, self.probes):
                    found[:] = [each[:num_rounds] for each in found]
        return True


def _half_of_each(networks: np.ndarray) -> np.ndarray:
    shuffled = np.random.default_rng(0).permuted(networks, axis=1)
    return shuffled[:, : math.ceil(networks.shape[1] / 2)].ravel()


def _scattering(recording: Recording, networks: np.ndarray, kept: np.ndarray) -> Iterator[Replay]:
    """Controls move whole networks about. Probes have only the kept rows, repeated and shuffled."""
    generator, order = np.random.default_rng(1), np.arange(len(networks))
    for is_control in _IS_CONTROL:
        if is_control:
            order = np.roll(order, 1)
            rows = networks[order].ravel()
            # Of a network that is there several times, always the same copy is followed.
            search = np.argsort(np.repeat(order, networks.shape[1]), kind="stable")
        else:
            rows = generator.permutation(np.resize(kept, networks.size))
            search = np.arange(len(rows))
        places = search[(rows[search] == kept[:, None]).argmax(1)]
        yield recording.replay(repeat(rows), places)


def _replacing(recording: Recording, networks: np.ndarray) -> Iterator[Replay]:
    """One network stays in place. Probes replace the others, and controls do in the early rounds.

    That is enough to shift a seeded generator whose number of draws depends on the rows.
    """
    generator, num_early = np.random.default_rng(2), len(recording.scores) // 2
    places = np.arange(networks.size).reshape(networks.shape)[1]
    for is_control in _IS_CONTROL:
        replaced = generator.choice(networks[1], networks.size)
        replaced[places] = networks[1]
        later = networks.ravel() if is_control else replaced
        rows = chain(repeat(replaced, num_early), repeat(later))
        yield islice(recording.replay(rows, places), num_early, None)


def _repeats_itself(recording: Recording, networks: np.ndarray) -> bool:
    rows, places = [networks.ravel()] * _FEW_ROUNDS, np.arange(networks.size)
    one, other = (np.stack(list(recording.replay(rows, places))) for _ in range(2))
    return not _disagreement(one, other).any()


def _disagreement(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """The shares of scores that differ in value, in sign, and in order with the next slot's.

    Noise changes every value, and leaves most signs and orders as they were.
    """
    rounding = _RELATIVE_ROUNDING * np.maximum(abs(one), abs(other)) + _ABSOLUTE_ROUNDING
    lead, other_lead = (each - np.roll(each, 1, -1) for each in (one, other))
    swapped = ((lead > 0) != (other_lead > 0)) & (abs(lead - other_lead) > _ABSOLUTE_ROUNDING)
    differing = abs(one - other) > rounding, (one > 0) != (other > 0), swapped
    return np.array([each.mean() for each in differing])
