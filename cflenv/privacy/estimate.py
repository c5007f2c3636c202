"""The fast leakage score."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.privacy.law import LAWS, USUAL_UNITS
from cflenv.privacy.score import Evidence, Privacy
from cflenv.privacy.setup import NEEDS_SAMPLES, Setup
from cflenv.privacy.tracking import Beliefs, Tracker

# The range of the calibration. Past it leakage may rise.
MAX_UNITS = 64
MAX_PIXELS = 784
MEAN_BRIGHTNESS = (0.10, 0.16)


@dataclass(frozen=True)
class Score:
    """Of each slot of an exchange, ``[networks, devices, slots]``."""

    leakage: Tensor
    clarity: Tensor
    num_samples: Tensor


class Estimate(Privacy):
    """Predicts the strongest real attack's leakage from what each receiver knows.

    Outside the range of its built-in law, real attacks first calibrate it to the scenario.
    """

    extrapolate: bool = False
    """Use the built-in law for wider dense models and other images too, and skip the calibration,
    at the risk of under-reporting."""

    def check(self, setup: Setup) -> None:
        if setup.inputs is None:
            raise ValueError(NEEDS_SAMPLES)

    def needs_calibration(self, setup: Setup) -> bool:
        return not (_has_law(setup) and (self.extrapolate or _is_checked(setup)))

    def start(self, setup: Setup, initial: Tensor, random: Random) -> Beliefs:
        return Tracker(setup, setup.sketch, self.collusion).start(initial)

    # The score is many small operations, and this spares each autograd's bookkeeping.
    @torch.inference_mode()
    def __call__(
        self, setup: Setup, known: Beliefs, evidence: Evidence
    ) -> tuple[list[Tensor], Beliefs]:
        scores, known = self.scores(setup, known, evidence)
        return [score.leakage for score in scores], known

    def scores(
        self, setup: Setup, known: Beliefs, evidence: Evidence
    ) -> tuple[list[Score], Beliefs]:
        """Each exchange's leakage, with what it was predicted from."""
        inboxes = [exchange.inbox for exchange in evidence.exchanges]
        views, known = Tracker(setup, setup.sketch, self.collusion)(known, evidence)
        law, scores = setup.law or LAWS[setup.learner.kind], []
        round, layer = evidence.random.round[:, None, None], setup.first_layer
        num_units = layer.max_units if layer and not setup.law else USUAL_UNITS
        for view, inbox in zip(views, inboxes, strict=True):
            # Beliefs follow senders' present models, so a late message is given the worst case.
            clarity = view.clarity().masked_fill_(inbox.age.bool(), 1)
            num_samples = view.num_rounds[..., 0] * setup.samples_per_round
            leakage = law(clarity, num_samples, round, num_units).mul_(inbox.valid)
            scores.append(Score(leakage, clarity, num_samples))
        return scores, known


def _has_law(setup: Setup) -> bool:
    return setup.has_images and setup.first_layer is not None and setup.learner.kind in LAWS


def _is_checked(setup: Setup) -> bool:
    assert setup.inputs is not None
    assert setup.first_layer is not None
    low, high = MEAN_BRIGHTNESS
    are_digits = setup.num_features <= MAX_PIXELS and low <= setup.inputs.brightness <= high
    return are_digits and setup.first_layer.max_units <= MAX_UNITS
