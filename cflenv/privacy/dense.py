"""Attacks on a first dense layer, which need no model of the learner.

Each sample x adds ``[x, 1]ᵀ · δ`` to the layer's update, where δ is the error at its units, and
``[x², 1]ᵀ · δ²`` to the precisions. Sampling the weights changes δ, but not this form.
"""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from cflenv.common.bounds import (
    WholeNumber,
)
from cflenv.common.randomness import Random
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

_RATE = 0.15
_SMOOTHNESS = 0.1
_DARKNESS = 0.2
# Directions weaker than this many average samples are not amplified further.
_WHITENING_FLOOR = 4.0


def layer_sums(setup: Setup, seen: Intercept) -> tuple[Tensor, Tensor | None]:
    """``Σ [x, 1]ᵀ δ``, and ``Σ [x², 1]ᵀ δ²`` if it is sent: ``[links, inputs + 1, units]``."""
    layer = setup.first_layer
    assert layer is not None
    sums = seen.change[:, layer.weights]
    if layer.precisions is None:
        return sums, None
    # Such a message holds precision · mean, which moves with the precision as well.
    squares = seen.change[:, layer.precisions]
    mean = setup.learner.weights(seen.start)[:, layer.weights]
    return sums - squares * mean, squares * layer.rate


class Analytic(Inversion):
    """A unit's weight update over its bias update: exact where one sample alone moved the unit.

    It prefers the units that moved most, and whose quotient lies nearest to a pixel's range.
    """

    max_rounds: ClassVar[int] = 8
    needs_dense_layer: ClassVar[bool] = True

    @property
    def frame_iterations(self) -> list[int]:
        return [0]

    def invert(self, setup: Setup, seen: Intercept, num_rounds: int) -> Reconstruction:
        count = num_rounds * setup.local_steps * setup.batch_size
        sums = layer_sums(setup, seen)[0].mT
        bias = sums[..., -1:]
        quotient = sums[..., :-1] / bias.where(bias != 0, 1)
        assert setup.inputs is not None
        images = quotient.clamp(*setup.inputs.bounds)
        merit = bias[..., 0].abs() / ((quotient - images).norm(dim=-1) + 0.01)
        merit, unit = merit.topk(min(count, merit.shape[1]))
        # A unit that did not move shows nothing, so the best one is used in its place.
        images = images.take_along_dim(unit.where(merit > 0, unit[:, :1])[..., None], 1)
        return _completed(setup, seen, num_rounds, images[:, None], -merit.sum(1))


class Factorization(Inversion):
    """Fits images and free errors δ to the layer's update, and to its precisions.

    It is the analytic attack extended to batches. As δ is free, neither the victim's sampled
    weights nor an error in the believed start can mislead it about δ.
    """

    spare: WholeNumber = 0
    """Extra images, which take up other devices' samples; the weakest are dropped at the end."""

    max_rounds: ClassVar[int] = 8
    needs_dense_layer: ClassVar[bool] = True

    def invert(self, setup: Setup, seen: Intercept, num_rounds: int) -> Reconstruction:
        count = num_rounds * setup.local_steps * setup.batch_size
        sums, squares = layer_sums(setup, seen)
        length = sums.norm(dim=(1, 2), keepdim=True).clamp(min=TINY)
        sums = sums / length
        whiten = _whitening(sums, _WHITENING_FLOOR / count)
        target = sums @ whiten
        if squares is not None:
            squares = squares / length / length
            unit_length = squares.norm(dim=1, keepdim=True)
            unit_length = unit_length + 0.1 * unit_length.mean(2, keepdim=True) + TINY
            squares = squares / unit_length

        images = first_guesses(setup, seen, count + self.spare)
        free = 0.1 * Random(seen.key, seen.round).normal("errors", images.shape[1], sums.shape[2])
        # In these units a typical error is about 1, so that one learning rate fits all.
        scale = (sums.norm(dim=1, keepdim=True) + 0.02) / pad(images, (0, 1), value=1).norm(
            dim=(1, 2), keepdim=True
        )

        def cost() -> Tensor:
            inputs, errors = pad(images, (0, 1), value=1).mT, free * scale
            mismatch = (inputs @ (errors @ whiten) - target).square().sum((1, 2)) / 2
            if squares is not None:
                gap = inputs.square() @ (errors.square() / unit_length) - squares
                mismatch = (mismatch + gap.square().sum(1).mean(1) / 2) / 2
            darkness = _DARKNESS * setup.has_images * images.mean((1, 2))
            prior = _SMOOTHNESS * roughness(setup, images) + darkness
            return with_prior(mismatch, prior)

        frames, last_cost = self.descend(setup, cost, images, {images: _RATE, free: _RATE})
        strongest = (free.detach() * scale).norm(dim=-1).topk(count).indices
        frames = frames.take_along_dim(strongest[:, None, :, None], 2)
        return _completed(setup, seen, num_rounds, frames, last_cost)


class Overcomplete(Factorization):
    """:class:`Factorization` with spare images, which suits a start that is known only roughly."""

    spare: WholeNumber = 4


def _completed(
    setup: Setup, seen: Intercept, num_rounds: int, frames: Tensor, cost: Tensor
) -> Reconstruction:
    """The blind guess stands for the samples that the layer does not show."""
    assert setup.inputs is not None
    count = num_rounds * setup.samples_per_round
    blind = setup.inputs.mean.expand(*frames.shape[:2], count - frames.shape[2], -1)
    return Reconstruction(torch.cat([frames, blind], 2), read_labels(setup, seen, count), cost)


def _whitening(sums: Tensor, floor: float) -> Tensor:
    """Evens out the update's directions, so that samples with small errors are fitted too."""
    power, directions = torch.linalg.eigh((sums.mT @ sums).nan_to_num(0, 0, 0).double())
    whiten = (directions * (power + floor).rsqrt()[:, None]).to(sums.dtype)
    return whiten / (sums @ whiten).norm(dim=(1, 2), keepdim=True).clamp(min=1e-3)
