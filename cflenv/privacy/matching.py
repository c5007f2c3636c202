"""Attacks that train on guessed samples, and adjust them until the update matches.

They see a learner only through ``Setup.replay``, so they work on any learner and any model. Means
and precisions are matched separately and count alike.
"""

from typing import ClassVar

import torch
from torch import Tensor

from cflenv.common.bounds import (
    NonNegative,
)
from cflenv.common.types import Batch
from cflenv.privacy.inversion import (
    TINY,
    Inversion,
    Reconstruction,
    first_guesses,
    read_labels,
    roughness,
    with_prior,
)
from cflenv.privacy.setup import Setup
from cflenv.privacy.wiretap import Intercept

_IMAGE_RATE = 0.1
_LABEL_RATE = 0.4
_POSITION_RATE = 0.02
# The logit that a label read from the update starts with, where it may still move.
_CONFIDENCE = 4.0


class Dlg(Inversion):
    """Yang's eq. 13 (Zhu et al.): least squares over images and soft labels, both unknown."""

    smoothness: NonNegative = 0.0
    """Weight of the total variation, for one image. It grows with the root of their number."""

    max_rounds: ClassVar[int] = 4
    # The batch that `meta` adapts on leaves so faint a trace that a blind guess beats a fit.
    fits_adaptation_batch: ClassVar[bool] = True

    def invert(self, setup: Setup, seen: Intercept, num_rounds: int) -> Reconstruction:
        images = first_guesses(setup, seen, num_rounds * setup.samples_per_round)
        if not self.fits_adaptation_batch and setup.samples_per_step > setup.batch_size:
            _leave_adaptation_batch_blind(setup, images)
        logits = self.first_logits(read_labels(setup, seen, images.shape[1]))
        position = images.new_full((len(images), 1), 0.5)
        parts = seen.change.unflatten(1, (-1, setup.learner.weights(seen.start).shape[1]))
        length = parts.norm(dim=-1, keepdim=True).clamp(min=TINY)
        target = parts / length

        def cost() -> Tensor:
            change = self.train(setup, seen, Batch(images, logits.softmax(-1)), position)
            mismatch = self.mismatch(change.view_as(target) / length, target).mean(1)
            if not self.smoothness:
                return mismatch
            weight = self.smoothness * images.shape[1] ** 0.5
            return with_prior(mismatch, weight * roughness(setup, images))

        rates = {images: _IMAGE_RATE, logits: _LABEL_RATE, position: _POSITION_RATE}
        frames, last_cost = self.descend(setup, cost, images, rates)
        return Reconstruction(frames, logits.detach().softmax(-1), last_cost)

    def first_logits(self, labels: Tensor) -> Tensor:
        return 0 * labels

    def train(self, setup: Setup, seen: Intercept, guess: Batch, position: Tensor) -> Tensor:
        """The change that training on ``guess`` makes, with every step unrolled.

        ``position`` is fitted along with the guess, for :class:`Sme`.
        """
        return setup.replay(seen.start, guess, seen.round[:, None]).message - seen.start

    def mismatch(self, change: Tensor, target: Tensor) -> Tensor:
        return (change - target).square().sum(-1) / 2


class Idlg(Dlg):
    """iDLG (Zhao et al.): the labels are read from the update, and only the images are fitted."""

    def first_logits(self, labels: Tensor) -> Tensor:
        # A softmax this sharp has no gradient.
        return 1000 * labels


class InvertingGradients(Dlg):
    """Geiping et al.: the cosine in place of the distance, and a total-variation prior."""

    smoothness: NonNegative = 0.06

    fits_adaptation_batch: ClassVar[bool] = False

    def first_logits(self, labels: Tensor) -> Tensor:
        return _CONFIDENCE * labels

    def mismatch(self, change: Tensor, target: Tensor) -> Tensor:
        return 1 - (change * target).sum(-1) / change.norm(dim=-1).clamp(min=TINY)


class Sme(InvertingGradients):
    """The surrogate model extension (Zhu et al.), for several steps.

    All steps are taken from one model on the line from the start to the message, and its position
    on that line is fitted too.
    """

    def train(self, setup: Setup, seen: Intercept, guess: Batch, position: Tensor) -> Tensor:
        surrogate = (seen.start + position.clamp(0, 1) * seen.change)[:, None]
        steps = Batch(
            guess.inputs.unflatten(1, (-1, setup.samples_per_step)),
            guess.targets.unflatten(1, (-1, setup.samples_per_step)),
        )
        surrogate = surrogate.expand(-1, steps.inputs.shape[1], -1)
        trained = setup.replay(surrogate, steps, seen.round[:, None, None]).message
        return (trained - surrogate).sum(1)


def _leave_adaptation_batch_blind(setup: Setup, images: Tensor) -> None:
    assert setup.inputs is not None
    place = torch.arange(images.shape[1], device=images.device) % setup.samples_per_step
    adapts = place < setup.samples_per_step - setup.batch_size
    images[:, adapts] = setup.inputs.mean
    images.requires_grad_().register_hook(lambda slope: slope.masked_fill(adapts[:, None], 0))
