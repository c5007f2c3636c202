"""Each device's notes on its neighbors, which follow the neighbor and not the slot."""

from dataclasses import dataclass

import torch
from torch import Tensor

_NOBODY = -1


@dataclass(frozen=True)
class NeighborTable:
    """A table of fixed size per device. When it is full, the sender heard longest ago is forgotten.

    Two columns are special: the last but one stays blank, to be read for a stranger, and the last
    takes the writes of empty slots.
    """

    names: tuple[str, ...]
    sender: Tensor  # [networks, devices, columns]
    notes: Tensor  # [networks, devices, columns, names]; the first is the round of the last message

    @classmethod
    def blank(cls, like: Tensor, capacity: int, strangers: dict[str, float]) -> "NeighborTable":
        """One per ``[networks, devices]`` of ``like``, given each note's value for a stranger."""
        strangers = {"heard_round": -torch.inf, **strangers}
        sender = torch.full((*like.shape[:2], capacity + 2), _NOBODY, device=like.device)
        notes = torch.tensor(list(strangers.values()), device=like.device).repeat(*sender.shape, 1)
        return cls(tuple(strangers), sender, notes)

    def read(self, sender: Tensor) -> dict[str, Tensor]:
        """The notes on ``sender``, ``[networks, first devices, slots]``."""
        notes = self.notes.gather(2, self._per_note(self._column(sender)))
        return dict(zip(self.names, notes.unbind(-1), strict=True))

    def write(self, sender: Tensor, heard: Tensor, notes: dict[str, Tensor]) -> "NeighborTable":
        """New tables, with all of the notes on each ``heard`` sender replaced."""
        capacity = self.sender.shape[-1] - 2
        column = torch.where(heard, self._column(sender), capacity + 1)
        in_use = self.notes[..., 0].scatter(-1, column, torch.inf)[..., :capacity]
        stranger = column == capacity
        turn = (stranger.cumsum(-1) - 1).clamp(min=0)
        column = torch.where(stranger, in_use.argsort(dim=-1, stable=True).gather(-1, turn), column)
        rows = torch.stack([notes[name].expand_as(sender) for name in self.names], -1)
        return NeighborTable(
            self.names,
            self.sender.scatter(-1, column, sender),
            self.notes.scatter(2, self._per_note(column), rows.to(self.notes.dtype)),
        )

    def _column(self, sender: Tensor) -> Tensor:
        known = self.sender[:, : sender.shape[1], None, :-2]
        found, column = (known == sender[..., None]).max(-1)
        return torch.where(found, column, known.shape[-1])

    def _per_note(self, column: Tensor) -> Tensor:
        return column[..., None].expand(-1, -1, -1, len(self.names))
