"""A rule whose trust in each message is a network's, trained against a league of attackers."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, ClassVar, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor

from cflenv.aggregation.cues import CUES, cues
from cflenv.aggregation.rule import Context, Memory, Rule
from cflenv.aggregation.trial import Trial
from cflenv.common.bounds import AtLeastOne, Positive
from cflenv.common.perceptron import Perceptron, Trained
from cflenv.common.settings import UserPath
from cflenv.common.types import Inbox, Outcome

SHIPPED = Path(__file__).with_name("trained")
_USUAL = tuple(f"usual {name}" for name in CUES)
INPUTS = (*CUES, *_USUAL, "novelty", "past trust", "past grudge")
OUTPUTS = ("log odds of honesty",)

# About how many of a sender's messages the running means of its cues and its merit cover.
_SPAN, _TRUST_SPAN = 16, 4
# A grudge is the lack of merit of the sender's worst message. So much of it outlasts a message.
_GRUDGE_KEPT = 0.97
# Merit goes from none to full while the log odds rise by this much, so that it reaches both ends.
_RAMP = 3.0


class Learned(Rule):
    """Clips each message, and weighs it by a trained network's belief that it is honest.

    The network reads cues from the message, the device's data and its other messages, and their
    running means for the sender. Whatever it believes, the result is a weighted mean of the clipped
    messages and the own one.
    """

    radius: Positive = 4.0
    """Messages are clipped to this distance, in lengths of the device's last update. It widens on
    a device that lacks many classes, as that of ``guarded`` does."""
    fading_radii: AtLeastOne = 3.0
    """Beyond this many radii a message fades, by the square of its distance. Attackers that search
    find far messages which the network has never seen, and trusts."""
    max_weight: Positive = 1.25
    """The weight of a message that is trusted in full, against 1 for the device's own."""
    caution: Annotated[float, Field(ge=-100, le=100)] = 1.0
    """The log odds of honesty at which a message gets half of that weight."""
    weights: UserPath | None = None
    """A folder from ``cflenv league``. Unset: the network that ships."""

    remembers: ClassVar[dict[str, float]] = {
        **dict.fromkeys((*_USUAL, "num_heard", "grudge"), 0),
        "trust": 0.5,
    }
    convex: ClassVar[bool] = True
    reads_data: ClassVar[bool] = True

    @model_validator(mode="after")
    def _loads(self) -> Self:
        _ = self._trained
        return self

    @cached_property
    def _trained(self) -> Trained:
        return load_rule(self.weights or SHIPPED)

    def __call__(self, own: Tensor, inbox: Inbox, context: Context, memory: Memory) -> Outcome:
        """The outcome's notes also hold the network's other inputs, by name."""
        trial = Trial(own, inbox, context, self.radius)
        latest = cues(trial, memory["trust"])
        num_heard = memory["num_heard"] + 1
        newest_share = num_heard.clamp(max=_SPAN).reciprocal()[..., None]
        usual = torch.stack([memory[name] for name in _USUAL], -1).lerp(latest, newest_share)
        record = torch.stack([memory["trust"] - 0.5, memory["grudge"]], -1)
        inputs = torch.cat([latest, usual, newest_share, record], -1)
        log_odds = self._trained.network(inputs)[..., 0].nan_to_num(-1e30)
        merit = (0.5 + (log_odds - self.caution) / _RAMP).clamp(0, 1)
        notes = dict(zip(INPUTS, inputs.unbind(-1), strict=True))
        notes |= {
            "num_heard": num_heard,
            "trust": memory["trust"].lerp(merit, 1 / _TRUST_SPAN),
            "grudge": torch.maximum(_GRUDGE_KEPT * memory["grudge"], 1 - merit),
        }
        nearness = (self.fading_radii * trial.reach).clamp(max=1).square()
        return trial.conclusion(merit * nearness, self.max_weight, notes)


def load_rule(folder: Path) -> Trained:
    return Trained.load(folder, "rule", [INPUTS], OUTPUTS)


def save_rule(network: Perceptron, folder: Path, origin: dict[str, object]) -> None:
    Trained(network, INPUTS, OUTPUTS, origin).save(folder, "rule")
