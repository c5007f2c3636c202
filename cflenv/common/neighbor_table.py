"""Each device's notes on its neighbors, which follow the neighbor and not the slot."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

_NOBODY = -1


@dataclass(frozen=True)
class NeighborTable:
    """A table of fixed size per device. When it is full, the sender heard longest ago is forgotten.

    Two columns are special: the last stays blank, to be read for a stranger, and the last but one
    takes the writes of empty slots.
    """

    names: tuple[str, ...]
    # [networks, devices, columns]. None where all devices fit, so that each has its own column.
    sender: Tensor | None
    notes: Tensor  # [networks, devices, columns, names]; the first is the round of the last message

    @classmethod
    def blank(
        cls, like: Tensor, num_devices: int, capacity: int, strangers: dict[str, float]
    ) -> Self:
        """One per ``[networks, devices]`` of ``like``, given each note's value for a stranger."""
        strangers = {"heard_round": -torch.inf, **strangers}
        shape = *like.shape[:2], min(capacity, num_devices) + 2
        sender = torch.full(shape, _NOBODY, device=like.device) if capacity < num_devices else None
        notes = torch.tensor(list(strangers.values()), device=like.device).repeat(*shape, 1)
        return cls(tuple(strangers), sender, notes)

    def read(self, sender: Tensor) -> dict[str, Tensor]:
        """The notes on ``sender``, ``[networks, first devices, slots]``."""
        notes = self.notes.gather(2, self._per_note(self._column(sender)))
        return dict(zip(self.names, notes.unbind(-1), strict=True))

    def write(self, sender: Tensor, heard: Tensor, notes: dict[str, Tensor]) -> NeighborTable:
        """New tables, with all of the notes on each ``heard`` sender replaced."""
        capacity, senders = self.notes.shape[2] - 2, self.sender
        column = torch.where(heard, self._column(sender), capacity)
        if senders is not None:
            last_heard = self.notes[..., 0].scatter(-1, column, torch.inf)[..., :capacity]
            stranger = column > capacity
            turn = (stranger.cumsum(-1) - 1).clamp(min=0)
            freed = last_heard.argsort(dim=-1, stable=True).gather(-1, turn)
            column = torch.where(stranger, freed, column)
            senders = senders.scatter(-1, column, sender)
        rows = torch.stack([notes[name].expand_as(sender) for name in self.names], -1)
        written = self.notes.scatter(2, self._per_note(column), rows.to(self.notes.dtype))
        return NeighborTable(self.names, senders, written)

    def _column(self, sender: Tensor) -> Tensor:
        num_columns = self.notes.shape[2]
        if self.sender is None:
            return sender % num_columns
        found, column = (self.sender[:, : sender.shape[1], None, :-2] == sender[..., None]).max(-1)
        return torch.where(found, column, num_columns - 1)

    def _per_note(self, column: Tensor) -> Tensor:
        return column[..., None].expand(-1, -1, -1, len(self.names))
