"""What everyone knows, attackers included."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Protocol

import torch
from torch import Tensor

from cflenv.common.types import Batch, Codec, Update
from cflenv.privacy.law import Law

NEEDS_SAMPLES = 'leakage is scored on a fixed set of labelled samples; set privacy.kind to "none"'
_SKETCH_SIZE, _WIDE_SKETCH_SIZE = 64, 512


@dataclass(frozen=True)
class InputStatistics:
    """Public statistics of the training samples, ``[features]`` each."""

    mean: Tensor  # the blind guess
    variance: Tensor
    brightness: float  # the mean of all pixels
    bounds: tuple[float, float]  # of a value: 0 and 1, unless the samples go past them
    scale: float = 1.0  # of an attack's steps, where values vary more or less than pixels do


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
    inputs: InputStatistics | None  # None unless the samples are a fixed, labelled set
    first_layer: FirstLayer | None  # None unless the model is dense, with biases
    batch_size: int  # the last samples of a step, whose gradient it takes
    samples_per_step: int
    local_steps: int
    learner: NamedCodec
    # Trains from a start on a batch in a round, without sampling; autograd can go through it.
    replay: Callable[[Tensor, Batch, Tensor], Update]
    least_message: Tensor  # [values], below which no honest message goes
    law: Law | None = None  # of the fast score, where it has been calibrated to the scenario

    @property
    def has_images(self) -> bool:
        return len(self.input_shape) == 3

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
        """A few first-layer weights that stand for all, spread over units and varying inputs.

        Of a model without dense layers alone they are more, and spread over all of it.
        """
        assert self.inputs is not None
        if self.first_layer is None:
            last = self.learner.weights(self.least_message).shape[-1] - 1
            places = torch.linspace(0, last, _WIDE_SKETCH_SIZE, dtype=torch.float64)
            return places.round().long().to(self.least_message.device)
        weights = self.first_layer.weights
        order = torch.arange(_SKETCH_SIZE, device=weights.device)
        share = self.inputs.variance.cumsum(0)
        pixel = torch.searchsorted(share, (order + 0.5) / _SKETCH_SIZE * share[-1])
        return weights[pixel, order % weights.shape[1]]
