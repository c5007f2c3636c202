"""What everyone knows, attackers included."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from cflenv.common.types import Batch, Codec, Update

_SKETCH_SIZE = 64


@dataclass(frozen=True)
class ImageStatistics:
    """Public statistics of the training images, ``[pixels]`` each."""

    mean: Tensor  # the blind guess
    variance: Tensor
    brightness: float  # the mean of all pixels
    bounds: tuple[float, float]  # of a pixel: 0 and 1, unless the images go past them


@dataclass(frozen=True)
class FirstLayer:
    """Where a message holds a first dense layer: indices ``[inputs + 1, units]``, the bias last."""

    weights: Tensor
    max_units: int  # of the widest layer, this or another
    precisions: Tensor | None = None
    rate: float = 0.0  # what a sample adds to a precision, per squared gradient


class NamedCodec(Codec, Protocol):
    kind: ClassVar[str]


@dataclass(frozen=True)
class Setup:
    """The protocol, which is public."""

    num_rounds: int
    num_honest: int
    num_curious: int
    num_devices: int
    num_slots: int
    input_shape: tuple[int, ...]
    num_outputs: int
    images: ImageStatistics | None  # None where the samples are not labelled images
    first_layer: FirstLayer | None  # None unless the model is dense, with biases
    batch_size: int  # the last samples of a step, whose gradient it takes
    samples_per_step: int
    local_steps: int
    learner: NamedCodec
    # Trains from a start on a batch in a round, without sampling; autograd can go through it.
    replay: Callable[[Tensor, Batch, Tensor], Update]
    least_message: Tensor  # [values], below which no honest message goes

    @property
    def num_features(self) -> int:
        return math.prod(self.input_shape)

    @property
    def samples_per_round(self) -> int:
        return self.samples_per_step * self.local_steps

    @cached_property
    def insiders(self) -> Tensor:
        """Whose messages each device knows unheard, ``[devices, devices]``.

        Its own, and if it is Byzantine those of its accomplices.
        """
        rows = torch.arange(self.num_devices, device=self.least_message.device)
        party = rows.clamp(max=self.num_honest)
        return party[:, None] == party

    @cached_property
    def sketch(self) -> Tensor:
        """A few first-layer weights that stand for all, spread over units and varying pixels."""
        assert self.images is not None
        assert self.first_layer is not None
        weights = self.first_layer.weights
        order = torch.arange(_SKETCH_SIZE, device=weights.device)
        share = self.images.variance.cumsum(0)
        pixel = torch.searchsorted(share, (order + 0.5) / _SKETCH_SIZE * share[-1])
        return weights[pixel, order % weights.shape[1]]
