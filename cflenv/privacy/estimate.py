"""The fast leakage score."""

from dataclasses import dataclass

import torch
from torch import Tensor

from cflenv.common.randomness import Random
from cflenv.privacy.law import LAWS
from cflenv.privacy.score import Evidence, Privacy
from cflenv.privacy.setup import Setup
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

    It refuses a scenario on which it has not been checked against the attacks.
    """

    extrapolate: bool = False
    """Predict for wider dense models and other images too, at the risk of under-reporting."""

    def check(self, setup: Setup) -> None:
        if reason := self._objection(setup):
            raise ValueError(
                f'privacy.kind = "estimate" has not been checked on {reason}; '
                'set privacy.kind to "dlg" to attack for real, or to "none"'
            )

    def start(self, setup: Setup, initial: Tensor, random: Random) -> Beliefs | None:
        """None where :meth:`check` refuses. An audit then shows the score's bound, 1."""
        if self._objection(setup):
            return None
        return Tracker(setup, setup.sketch, self.collusion).start(initial)

    def _objection(self, setup: Setup) -> str | None:
        return _impossible(setup) or (None if self.extrapolate else _unchecked(setup))

    # The score is many small operations, and this spares each autograd's bookkeeping.
    @torch.inference_mode()
    def __call__(
        self, setup: Setup, known: Beliefs | None, evidence: Evidence
    ) -> tuple[list[Tensor], Beliefs | None]:
        scores, known = self.scores(setup, known, evidence)
        return [score.leakage for score in scores], known

    def scores(
        self, setup: Setup, known: Beliefs | None, evidence: Evidence
    ) -> tuple[list[Score], Beliefs | None]:
        """Each exchange's leakage, with what it was predicted from."""
        inboxes = [exchange.inbox for exchange in evidence.exchanges]
        if known is None:
            return [Score(*[inbox.valid.float()] * 3) for inbox in inboxes], None
        assert setup.first_layer is not None
        views, known = Tracker(setup, setup.sketch, self.collusion)(known, evidence)
        law, scores = LAWS[setup.learner.kind], []
        round, num_units = evidence.random.round[:, None, None], setup.first_layer.max_units
        for view, inbox in zip(views, inboxes, strict=True):
            # Beliefs follow senders' present models, so a late message is given the worst case.
            clarity = view.clarity().masked_fill_(inbox.age.bool(), 1)
            num_samples = view.num_rounds[..., 0] * setup.samples_per_round
            leakage = law(clarity, num_samples, round, num_units).mul_(inbox.valid)
            scores.append(Score(leakage, clarity, num_samples))
        return scores, known


def _impossible(setup: Setup) -> str | None:
    if setup.images is None:
        return "data other than images"
    if setup.first_layer is None:
        return "models other than dense layers with biases"
    if setup.learner.kind not in LAWS:
        return f"the learner {setup.learner.kind!r}"
    return None


def _unchecked(setup: Setup) -> str | None:
    assert setup.images is not None
    assert setup.first_layer is not None
    if setup.first_layer.max_units > MAX_UNITS:
        return f"layers of more than {MAX_UNITS} units"
    low, high = MEAN_BRIGHTNESS
    if setup.num_features > MAX_PIXELS or not low <= setup.images.brightness <= high:
        return "images unlike MNIST's digits"
    return None
