"""What all reconstruction attacks share: batched restarts, the descent, and label recovery."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import one_hot

from cflenv.common.randomness import Random
from cflenv.common.settings import Part
from cflenv.common.tensors import map_tree
from cflenv.privacy.setup import Setup
from cflenv.privacy.wiretap import Intercept

_NUM_FRAMES = 6
_CENTERING = 2.0
# Bounds memory, and keeps a batch of links near the processor's cache.
_VALUES_PER_BATCH = 1_500_000
TINY = 1e-20


@dataclass(frozen=True)
class Reconstruction:
    """An attack's guesses, with one row per link."""

    frames: Tensor  # [links, frames, guesses, pixels], over the iterations; the last is the result
    labels: Tensor  # [links, guesses, classes]
    cost: Tensor  # the attack's own objective; not finite where it diverged


class Inversion(Part):
    """Reconstructs samples from an intercept alone."""

    iterations: Annotated[int, Field(gt=0, le=100_000)] = 300
    restarts: Annotated[int, Field(gt=0, le=100)] = 1
    """Starts per link. The attacker keeps the one with the lowest objective."""

    max_rounds: ClassVar[int]
    """It guesses this many rounds' samples at most; each guess then stands for several."""
    needs_dense_layer: ClassVar[bool] = False

    @abstractmethod
    def invert(self, setup: Setup, seen: Intercept, num_rounds: int) -> Reconstruction:
        """One try on each link, whose change holds ``num_rounds`` rounds of training."""

    @property
    def frame_iterations(self) -> list[int]:
        """After how many iterations each frame is taken."""
        steps = range(1, _NUM_FRAMES)
        return [0, *(round(self.iterations ** (step / len(steps))) for step in steps)]

    def __call__(self, setup: Setup, seen: Intercept, num_guesses: int) -> Reconstruction:
        """Attack every link. A link's guesses repeat, in turn, up to ``num_guesses``."""
        num_rounds = seen.num_rounds.clamp(
            max=min(self.max_rounds, num_guesses // setup.samples_per_round)
        )
        size = max(_VALUES_PER_BATCH // (seen.change.shape[1] * self.restarts), 1)
        batches = [
            links
            for count in num_rounds.unique()
            for links in (num_rounds == count).nonzero()[:, 0].split(size)
        ]
        with torch.inference_mode(False), torch.enable_grad():
            found = [
                self._best_try(setup, seen, links, int(num_rounds[links[0]]), num_guesses)
                for links in batches
            ]
        order = torch.cat(batches).argsort()
        return map_tree(lambda *parts: torch.cat(parts)[order], *found)

    def _best_try(
        self, setup: Setup, seen: Intercept, links: Tensor, num_rounds: int, num_guesses: int
    ) -> Reconstruction:
        rows = links.repeat_interleave(self.restarts)
        tries = map_tree(lambda values: values[rows], seen)
        numbers = torch.arange(len(rows), device=rows.device)
        tries.key.add_(numbers % self.restarts)
        tries.change.mul_(num_rounds / tries.num_rounds[:, None])
        found = self.invert(setup, tries, num_rounds)
        cost = found.cost.where(found.frames[:, -1].isfinite().flatten(1).all(1), math.inf)
        cost = cost.nan_to_num(math.inf, math.inf)
        best = numbers[:: self.restarts] + cost.view(-1, self.restarts).argmin(1)
        turn = torch.arange(num_guesses, device=rows.device) % found.labels.shape[1]
        return Reconstruction(
            found.frames[best][:, :, turn], found.labels[best][:, turn], cost[best]
        )

    def descend(
        self, setup: Setup, cost: Callable[[], Tensor], images: Tensor, rates: dict[Tensor, float]
    ) -> tuple[Tensor, Tensor]:
        """Adam on each link's ``cost``, with cosine decay; gives the frames and the last cost.

        Adam treats every value on its own, so links that share a batch do not affect one another.

        Args:
            setup: Gives the range of a pixel.
            cost: Reads the tensors in ``rates``.
            images: The one among them that is kept in that range and recorded.
            rates: The learning rate of each tensor.
        """
        assert setup.inputs is not None
        rates = rates | {images: rates[images] * setup.inputs.scale}
        groups = [{"params": [each.requires_grad_()], "lr": rate} for each, rate in rates.items()]
        optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), eps=1e-12, fused=True)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.iterations)
        wanted, frames = self.frame_iterations, [images.detach().clone()]
        for iteration in range(1, self.iterations + 1):
            optimizer.zero_grad()
            cost().sum().backward()
            optimizer.step()
            decay.step()
            images.detach().clamp_(*setup.inputs.bounds)
            frames += [images.detach().clone() for _ in range(wanted.count(iteration))]
        return torch.stack(frames, 1), cost().detach()


def first_guesses(setup: Setup, seen: Intercept, count: int) -> Tensor:
    """Noisy copies of the blind guess, ``[links, count, pixels]``."""
    assert setup.inputs is not None
    noise = Random(seen.key, seen.round).normal("guesses", count, setup.num_features)
    return setup.inputs.mean.add(noise, alpha=0.1 * setup.inputs.scale).clamp_(*setup.inputs.bounds)


def read_labels(setup: Setup, seen: Intercept, count: int) -> Tensor:
    """One-hot labels, shared out among the classes whose output bias rose.

    With one sample only its own class's bias rises, which is iDLG's rule. The biases are taken to
    be a model's last weights.
    """
    weights = setup.learner.weights
    rise = (weights(seen.start + seen.change) - weights(seen.start))[:, -setup.num_outputs :]
    claims = rise[..., None] / (2 * torch.arange(count, device=rise.device) + 1)
    classes = claims.flatten(1).topk(count).indices // count
    return one_hot(classes, setup.num_outputs).to(rise.dtype)


def roughness(setup: Setup, images: Tensor) -> Tensor:
    """Each link's total variation per pixel; for vectors, their squared distance from the mean."""
    if not setup.has_images:
        assert setup.inputs is not None
        return _CENTERING * ((images - setup.inputs.mean) / setup.inputs.scale).square().mean(
            (1, 2)
        )
    images = images.unflatten(-1, setup.input_shape)
    steps = [images.diff(dim=axis).abs().flatten(1).sum(1) for axis in (-1, -2)]
    return (steps[0] + steps[1]) / images[0].numel()


def with_prior(mismatch: Tensor, prior: Tensor) -> Tensor:
    """The prior fades as the match becomes exact, so that it does not blur an exact answer."""
    return mismatch + mismatch.detach().clamp(min=0).sqrt() * prior
