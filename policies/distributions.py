"""How a policy's ratings of its neighbors become actions, and how likely an action was."""

import torch
from stable_baselines3.common.distributions import BernoulliDistribution, DiagGaussianDistribution
from torch import Tensor
from torch.distributions import Bernoulli, Normal

from cflenv.policies.budget import affordable

# A request that the budget refuses is moved this far down, out of the action space. SB3 clips it to
# -1 for the environment and stores it as it is, which keeps it apart from a link never asked for.
_REFUSAL = 3.0


class NeighborScores(DiagGaussianDistribution):
    """Independent normal scores with one deviation. Empty slots count for nothing."""

    def __init__(self, logits: Tensor, log_std: Tensor, exists: Tensor) -> None:
        super().__init__(logits.shape[-1])
        # Bounded means keep their order when SB3 clips actions, which top_half links rely on.
        mean = (logits / 2).tanh() * exists
        self.distribution = Normal(mean, log_std.exp(), validate_args=False)
        self.exists = exists

    def log_prob(self, actions: Tensor) -> Tensor:
        return (self.distribution.log_prob(actions) * self.exists).sum(-1)

    def entropy(self) -> Tensor:
        return (self.distribution.entropy() * self.exists).sum(-1)


class Requests(BernoulliDistribution):
    """A yes or no for each neighbor that can link back, cut to what the power budget allows.

    ``threshold`` links read only a score's sign, so noise in its size would only blur the gradient.
    A dropped link costs far more than a good one earns: a policy that must find the budget by trial
    learns to ask too few.
    """

    def __init__(
        self, logits: Tensor, mutual: Tensor, power: Tensor, cost_factors: list[float]
    ) -> None:
        super().__init__(logits.shape[-1])
        self.distribution = Bernoulli(logits=logits, validate_args=False)
        self.logits, self.mutual = logits, mutual
        self.power, self.cost_factors = power, cost_factors

    def sample(self) -> Tensor:
        return self._scores(self.distribution.sample() > 0)

    def mode(self) -> Tensor:
        return self._scores(self.logits > 0)

    def log_prob(self, actions: Tensor) -> Tensor:
        wanted = (actions > 0) | (actions < -_REFUSAL / 2)
        return (self.distribution.log_prob(wanted.float()) * self.mutual).sum(-1)

    def entropy(self) -> Tensor:
        return (self.distribution.entropy() * self.mutual).sum(-1)

    def _scores(self, wanted: Tensor) -> Tensor:
        wanted = wanted & (self.mutual > 0)
        asked = affordable(self.logits, wanted, self.power, self.cost_factors)
        chance = self.logits.sigmoid()
        return torch.where(asked, chance, torch.where(wanted, chance - _REFUSAL, chance - 1))
