"""A recurrent state for each neighbor, packed as sb3-contrib packs an LSTM's."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from cflenv.common.neighbor_table import NeighborTable
from cflenv.observation.scales import scaled_recency

Memory = tuple[Tensor, ...]
"""The notes, and whose they are, ``[1, sequences, hidden_size]`` each. All zeros is blank."""

_CAPACITY, _WIDTH = 32, 6
_NUM_COLUMNS = _CAPACITY + 2
_NAMES = ("heard_round", *map(str, range(_WIDTH)))


class NeighborMemory(nn.Module):
    """A GRU for each of the 32 neighbors that a device had news of last."""

    num_layers, hidden_size = 1, _NUM_COLUMNS * len(_NAMES)
    num_outputs = _WIDTH + 1

    def __init__(self, num_features: int) -> None:
        super().__init__()
        self.cell = nn.GRUCell(num_features, _WIDTH)

    def forward(
        self, slots: Tensor, ids: Tensor, is_news: Tensor, memory: Memory, starts: Tensor
    ) -> tuple[Tensor, Memory]:
        """Each slot's note and how recent it is. Rows hold one sequence of rounds after another."""
        notes, holders = (each[0] for each in memory)
        num_sequences = notes.shape[0]
        # Rounds count from 1 and ids from 0, so that a blank table holds nobody.
        holders, round = holders[:, :_NUM_COLUMNS].long(), holders[:, _NUM_COLUMNS, None]
        rounds = (
            each.unflatten(0, (num_sequences, -1)).unbind(1)
            for each in (slots, ids, is_news, starts[:, None] == 0)
        )
        recalled = []
        for features, sender, heard, goes_on in zip(*rounds, strict=True):
            round = round * goes_on + 1
            table = NeighborTable(
                _NAMES,
                (holders * goes_on - 1)[None],
                (notes * goes_on).view(1, num_sequences, _NUM_COLUMNS, -1),
            )
            last_round, *old = (each[0] for each in table.read(sender[None]).values())
            before = torch.stack(old, -1)
            after = self.cell(features.flatten(0, 1), before.flatten(0, 1)).view_as(before)
            last_round = torch.where(heard, round, last_round)
            note = torch.where(heard[..., None], after, before)
            recency = scaled_recency(round - last_round) * (last_round > 0)
            recalled.append(torch.cat([note, recency[..., None]], -1))
            written = dict(zip(_NAMES, (last_round, *note.unbind(-1)), strict=True))
            table = table.write(sender[None], heard[None], written)
            assert table.sender is not None
            notes, holders = table.notes[0].flatten(1), table.sender[0] + 1
        packed = pad(torch.cat([holders, round], -1), (0, self.hidden_size - _NUM_COLUMNS - 1))
        return torch.stack(recalled, 1).flatten(0, 1), (notes[None], packed[None])
