"""Rules that look for the center of the inputs by their distances from one another."""

from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor

from cflenv.aggregation.gram import (
    gram_matrix,
    inputs_of,
    squared_distances,
    squared_distances_to,
    weiszfeld,
)
from cflenv.aggregation.ordering import trim
from cflenv.aggregation.quorum import MajorityRule
from cflenv.aggregation.ranking import lowest, sum_of_lowest
from cflenv.aggregation.rule import Context, blend, conclude
from cflenv.common.bounds import (
    Count,
    Positive,
)
from cflenv.common.types import Inbox, Outcome


def _krum_scores(distances: Tensor, among: Tensor, b: Tensor) -> Tensor:
    """Each input's summed squared distance to its n − b − 2 nearest others, and at least one."""
    # The lowest distance of all is the input's own, 0.
    return sum_of_lowest(distances, among, (among.sum(-1) - b).clamp_(min=3) - 1)


class Krum(MajorityRule):
    """The input with the least summed squared distance to its n − b − 2 nearest others."""

    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        return (count - 2) // 2

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        exists = inputs_of(inbox)
        scores = _krum_scores(squared_distances(gram_matrix(own, inbox), exists), exists, b)
        winners = lowest(scores, exists, self.num_winners(exists.sum(-1), b))
        return blend(own, inbox, winners, self.self_weight)

    def num_winners(self, num_inputs: Tensor, b: Tensor) -> Tensor:
        return torch.ones_like(b)


class MultiKrum(Krum):
    """The mean of the inputs with the best Krum scores, which are computed once."""

    max_selected: Count | None = None
    """m, if it is to be less than n − b."""

    def num_winners(self, num_inputs: Tensor, b: Tensor) -> Tensor:
        return (num_inputs - b).clamp(min=1, max=self.max_selected)


class Bulyan(MajorityRule):
    """Picks n − 2b inputs by repeated Krum, then averages the n − 4b values nearest each median."""

    def withstands(self, count: Tensor, num_values: int) -> Tensor:
        return (count - 2) // 4

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        exists = left = inputs_of(inbox)
        num_inputs = exists.shape[-1]
        # With too few slots for any b above 0, every input is picked.
        if min(self.max_byzantine, (num_inputs - 3) // 4) > 0:
            distances = squared_distances(gram_matrix(own, inbox), exists)
            for _ in range(num_inputs - 2):
                goes_on = left.sum(-1) > 2 * b
                left = left & ~lowest(_krum_scores(distances, left, b), left, goes_on.long())
        picked = exists & ~(left & (b > 0)[..., None])
        center, kept = trim(own, inbox.only(picked[..., 1:]), b, picked[..., 0], around_median=True)
        return conclude(center.lerp_(own, self.self_weight), kept)


class GeometricMedian(MajorityRule):
    """The point with the least summed distance to the inputs."""

    num_steps: Annotated[int, Field(gt=0, le=10_000)] = 30
    """Weiszfeld steps."""
    smoothing: Positive = 1e-6
    """ν: smaller distances count as this."""

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        shares = self.shares(gram_matrix(own, inbox), inputs_of(inbox), b)
        return blend(own, inbox, shares, self.self_weight)

    def shares(self, gram: Tensor, exists: Tensor, b: Tensor) -> Tensor:
        return weiszfeld(gram, exists, self.num_steps, self.smoothing)


class MedianOfMeans(GeometricMedian):
    """The geometric median of the means of 2b + 1 groups, to which the inputs are dealt in turn."""

    def shares(self, gram: Tensor, exists: Tensor, b: Tensor) -> Tensor:
        group = (exists.cumsum(-1) - 1) % (2 * b[..., None] + 1)
        groups = torch.arange(min(2 * self.max_byzantine + 1, exists.shape[-1]), device=b.device)
        members = (group[..., None, :] == groups[:, None]) & exists[..., None, :]
        means = members.double() / members.sum(-1, keepdim=True).clamp(min=1)
        shares = super().shares(means @ gram @ means.mT, members.any(-1), b)
        return (shares[..., None] * means).sum(-2)


class Ios(MajorityRule):
    """Iterative outlier scissor: b times, drops the neighbor farthest from the mean of the rest."""

    def screen(self, own: Tensor, inbox: Inbox, context: Context, b: Tensor) -> Outcome:
        gram, left = gram_matrix(own, inbox), inputs_of(inbox)
        for turn in range(min(self.max_byzantine, inbox.valid.shape[-1] // 2)):
            gaps = squared_distances_to(left.double() / left.sum(-1, keepdim=True), gram)
            left[..., 1:] &= ~lowest(-gaps[..., 1:], left[..., 1:], (b > turn).long())
        return blend(own, inbox, left, self.self_weight)
