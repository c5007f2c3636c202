"""Attacks that are made from the honest models, and are the same for every receiver."""

import torch
from torch import Tensor

from cflenv.attacks.attack import Attack, Knowledge
from cflenv.common.bounds import AtLeastOne, WholeNumber
from cflenv.common.tensors import take


class Mimic(Attack):
    """Every attacker repeats one honest device's weights, which skews non-IID learning to it."""

    target: WholeNumber = 0
    """Which of the honest devices that are present, counted round and round."""

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        counted = knowledge.counted
        place = self.target % counted.sum(1, keepdim=True)
        row = (counted.cumsum(1) <= place).sum(1, keepdim=True)
        return knowledge.disguised(take(knowledge.weights, row))


class Fang(Attack):
    """Fang's attack on trimming: each weight lies outside the honest range, against the update."""

    factor: AtLeastOne = 2.0
    """Each attacker draws between the extreme honest value and this multiple or part of it."""

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        rising = knowledge.mean(knowledge.weights - knowledge.start_weights) > 0
        against = torch.where(rising, -1.0, 1.0)
        signed = knowledge.weights[:, : knowledge.num_honest] * against
        edge = signed.masked_fill_(~knowledge.counted[..., None], -torch.inf).amax(1, keepdim=True)
        beyond = torch.maximum(edge * self.factor, edge / self.factor)
        draws = knowledge.random.uniform("attack", knowledge.num_byzantine, edge.shape[-1])
        return knowledge.disguised(edge.lerp(beyond, draws) * against)
