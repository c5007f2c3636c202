"""From an agent's moves to its messages."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from cflenv.attacks.adaptive import descent, hidden, tested_directions
from cflenv.attacks.aiming import Victims
from cflenv.attacks.attack import Knowledge
from cflenv.attacks.moves import Level
from cflenv.attacks.poisoning import flipped
from cflenv.attacks.topology import Dissensus
from cflenv.common.tensors import take

# A strength of 0 is so many mean updates, and one of ±1 is `_SPAN` times more or less.
_MIDDLE, _SPAN = 4.0, 16.0


def forged(victims: Victims, move: dict[str, Tensor], level: Level) -> Tensor:
    """The weights for each attacked link, given the parts of its move, ``[networks, links, 1]``.

    At the level ``local``, the attackers' own updates and data stand in for the honest ones. Of a
    victim they then use only its message, which they receive before they answer.
    """
    knowledge, (victim, attacker) = victims.knowledge, victims.ends
    crowd, known = (knowledge, victim) if level == "all" else (_accomplices(knowledge), attacker)
    updates = crowd.weights - crowd.start_weights
    mean_update = crowd.mean(updates)
    target, benign = take(knowledge.weights, victim), take(knowledge.weights, attacker)
    update = take(knowledge.weights - knowledge.start_weights, known)
    progress, benefit = (take(each, known) for each in tested_directions(knowledge))
    noise = knowledge.random.normal("attack", knowledge.num_byzantine, target.shape[-1])
    apart = victims.per_link(Dissensus().aim(victims)[1]) if level == "all" else target - benign
    # Each is the direction of a known attack, times the sign beside it.
    directions = {
        "ipm": (mean_update, -1),
        "alie": (crowd.deviation(updates), -1),
        "fang": (mean_update.sign(), -1),
        "undo": (update, -1),
        "dissensus": (apart, 1),
        "isolation": (target - crowd.mean(crowd.weights), 1),
        "label_flip": (take(descent(knowledge, flipped(knowledge.local_data.targets)), known), 1),
        "noise": (take(noise, attacker - knowledge.num_honest), 1),
        "shrink": (target, -1),
        "progress": (progress, 1),
        "benefit": (benefit, 1),
    }
    mix = torch.zeros_like(target)
    for name, (direction, sign) in directions.items():
        length = direction.norm(dim=-1, keepdim=True).clamp(min=1e-12)
        mix.addcmul_(direction, move[name] / length, value=sign)

    unit = crowd.mean(updates.norm(dim=-1, keepdim=True))
    anchor = benign.lerp(target, (move["anchor"] + 1) / 2)
    message = anchor.addcmul_(normalize(mix, dim=-1), unit * _MIDDLE * _SPAN ** move["strength"])
    for test in (progress, target - update), (benefit, target):
        message = hidden(message, *test, move["disguise"].clamp(min=0))
    return message


def _accomplices(knowledge: Knowledge) -> Knowledge:
    """Knowledge whose statistics cover the attackers' benign models alone."""
    rows = slice(knowledge.num_honest, None)
    return replace(
        knowledge,
        messages=knowledge.messages[:, rows],
        start=knowledge.start[:, rows],
        present=knowledge.present[:, rows],
        num_honest=knowledge.num_byzantine,
    )
