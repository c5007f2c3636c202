"""What an attacker that is an agent sees of each neighbor, and what it chooses for each."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from cflenv.common.tensors import take

Level = Literal["local", "all"]

_LOCAL = ("round", "ending", "accomplice", "mutual", "rank", "loss", "acquaintance", "distance")
SIGHTS: dict[Level, tuple[str, ...]] = {
    "local": _LOCAL,
    "all": (*_LOCAL, "verdict", "acceptance", "honest_links"),
}
DIRECTIONS = (
    *("ipm", "alie", "fang", "undo", "dissensus", "isolation", "label_flip", "noise", "shrink"),
    *("progress", "benefit"),
)
MOVE = ("ask", "report", "attack", "strength", "anchor", "disguise", *DIRECTIONS)
"""The parts of a move, each from −1 to 1."""

# A report goes from this many times too low to as many times too high.
_LARGEST_LIE = 4.0


@dataclass(frozen=True)
class View:
    """The attackers' neighbors before links form, ``[networks, byzantine, k]`` each."""

    round: Tensor  # as a share of the episode
    accomplice: Tensor
    mutual: Tensor
    loss: Tensor  # as reported, over the attacker's benign one
    notes: dict[str, Tensor]  # the attacker's on the neighbor
    their_notes: dict[str, Tensor]  # the neighbor's on the attacker
    honest_links: Tensor  # how many honest devices the neighbor heard in the last round

    def sights(self, level: Level) -> Tensor:
        """``[networks, byzantine, k, sights]``, from −1 to 1."""
        k, heard = self.mutual.shape[-1], self.notes["num_messages"]
        shares = {
            "round": self.round,
            "ending": 0.5 + self.round**8 / 2,
            "accomplice": 0.5 + self.accomplice / 2,
            "mutual": self.mutual / 2,
            "rank": torch.arange(k, device=heard.device) / k,
            "loss": self.loss / (self.loss + 1),
            "acquaintance": heard / (heard + 10),
            "distance": 0.5 + self.notes["distance"] / 2,
            "verdict": self.their_notes["verdict"],
            "acceptance": self.their_notes["acceptance"],
            "honest_links": self.honest_links / (self.honest_links + 1),
        }
        chosen = torch.broadcast_tensors(*(shares[name] for name in SIGHTS[level]))
        return (2 * torch.stack(chosen, -1) - 1).nan_to_num(0).clamp(-1, 1)


@dataclass(frozen=True)
class Moves:
    """Each attacker's move toward each of its neighbors."""

    neighbor: Tensor  # [networks, byzantine, k]
    honest: Tensor  # the same: whether that is an honest device
    parts: Tensor  # [networks, byzantine, k, parts]

    def asks(self) -> Tensor:
        return self.parts[..., MOVE.index("ask")] >= 0

    def lie(self) -> Tensor:
        """The factor on each attacker's next reported loss. All neighbors hear one beacon."""
        return _LARGEST_LIE ** self.parts[..., MOVE.index("report")].mean(-1)

    def toward(self, attacker: Tensor, victim: Tensor) -> dict[str, Tensor]:
        """The parts for pairs ``[networks, ...]``, in which attackers count from 0.

        Fixed topologies link devices that are no neighbors. They get the honest neighbors' mean.
        """
        is_victim = take(self.neighbor, attacker) == victim[..., None]
        slots = torch.where(is_victim.any(-1, keepdim=True), is_victim, take(self.honest, attacker))
        total = (take(self.parts, attacker) * slots[..., None]).sum(-2)
        parts = total / slots.sum(-1, keepdim=True).clamp(min=1)
        return dict(zip(MOVE, parts.unbind(-1), strict=True))
