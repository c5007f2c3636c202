"""Odeyomi's attackers, which send functions of time."""

from typing import ClassVar

import torch
from torch import Tensor

from cflenv.attacks.attack import Attack, Knowledge


class Periodic(Attack):
    """Odeyomi's two senders: ``[5 sin t, 3 cos t, 5 tanh t]`` and ``[cot t, 5 sin t, 3 tan t]``.

    Rounds count from t = 1. Further attackers take the two in turn, and the three values repeat
    to fill a model of any size.
    """

    blatant: ClassVar[bool] = True

    def broadcast(self, knowledge: Knowledge) -> Tensor:
        example = knowledge.honest[:, :1]
        t = knowledge.random.round.double() + 1
        first = torch.stack([5 * t.sin(), 3 * t.cos(), 5 * t.tanh()], -1)
        second = torch.stack([1 / t.tan(), 5 * t.sin(), 3 * t.tan()], -1)
        sender = torch.arange(knowledge.num_byzantine, device=t.device) % 2
        place = torch.arange(knowledge.codec.weights(example).shape[-1], device=t.device) % 3
        weights = torch.stack([first, second], 1).to(example.dtype)[:, sender][..., place]
        return knowledge.disguised(weights)
