"""What every leakage score is given, and must return."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

from pydantic import model_validator
from torch import Tensor

from cflenv.common.bounds import (
    NonNegative,
    Positive,
)
from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.tensors import Tree
from cflenv.common.types import Exchange, Update
from cflenv.privacy import noise
from cflenv.privacy.normals import long_tailed_normal
from cflenv.privacy.setup import Setup


@dataclass(frozen=True)
class Evidence:
    """One round, as it really happened."""

    update: Update  # of the learners; its messages are sent in the first exchange
    exchanges: list[Exchange]
    random: Random


class Privacy(Part):
    """Protects each update, if asked to, and scores the leakage over every link."""

    clip_norm: Positive | None = None
    """Longest update that a device releases in a round, precisions included. Unset: any."""
    noise_multiplier: NonNegative = 0.0
    """Deviation of the Gaussian noise on each value of the update, in units of ``clip_norm``."""
    per_sample: bool = False
    """DP-SGD: ``clip_norm`` bounds each sample's gradient instead, each step's sum gets the noise,
    and batches are Poisson samples."""
    collusion: bool = False
    """Whether the curious devices pool all that they hear."""

    @model_validator(mode="after")
    def _noise_has_a_scale(self) -> Self:
        if self.noise_multiplier and self.clip_norm is None:
            raise ValueError("noise_multiplier is in units of clip_norm, so set clip_norm too")
        if self.per_sample and self.clip_norm is None:
            raise ValueError("per_sample clips to clip_norm, so set clip_norm too")
        return self

    def check(self, setup: Setup) -> None:
        """Raise ``ValueError`` if the score does not apply."""

    def needs_calibration(self, setup: Setup) -> bool:
        """Whether it needs ``setup.law`` to be fitted to real attacks on the scenario."""
        return False

    def start(self, setup: Setup, initial: Tensor, random: Random) -> Tree:
        """What receivers know at first: the public initial message ``[networks, values]``."""
        return None

    def protect(self, setup: Setup, update: Update, random: Random) -> Update:
        """The update as the device releases it."""
        if self.clip_norm is None or self.per_sample:
            return update
        return noise.release(setup, update, self.clip_norm, self.noise_multiplier, random)

    def gradient_noise(self, random: Random, step: int, num_devices: int, count: int) -> Tensor:
        """On the sum of a step's clipped gradients, ``[networks, devices, count]``."""
        draws = long_tailed_normal(random, f"gradient noise {step}", num_devices, count)
        return (self.noise_multiplier * (self.clip_norm or 0) * draws).float()

    def protect_loss(self, loss: Tensor, random: Random) -> Tensor:
        """Losses ``[networks, devices]`` as :meth:`protect` would release them."""
        if self.clip_norm is None or self.per_sample:
            return loss
        return noise.release_loss(loss, self.noise_multiplier, random)

    @abstractmethod
    def __call__(
        self, setup: Setup, known: Tree, evidence: Evidence
    ) -> tuple[list[Tensor] | None, Tree]:
        """The leakage in [0, 1] through each slot of each exchange, and what is now known."""


class NoScore(Privacy):
    """Scores nothing. Results then have no leakage, and the reward no privacy term."""

    kind: ClassVar[str] = "none"

    def __call__(self, setup: Setup, known: Tree, evidence: Evidence) -> tuple[None, Tree]:
        return None, known
