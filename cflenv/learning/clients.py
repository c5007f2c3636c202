"""Data that comes with its own clients."""

import numpy as np

from cflenv.learning.partitions import Indices


class Clients:
    """Which of these rows each client holds. Its ``count`` of them may be 0."""

    def __init__(self, owner: Indices, rows: Indices, num_clients: int) -> None:
        rows = rows[owner[rows] >= 0]
        rows = rows[np.argsort(owner[rows], kind="stable")]
        self.count = np.bincount(owner[rows], minlength=num_clients)
        self._rows, self._first = np.append(rows, 0), self.count.cumsum() - self.count

    def rows(self, chosen: Indices, width: int) -> Indices:
        """``[*chosen.shape, width]``; a client with fewer lists its own again."""
        place = np.arange(width) % np.maximum(self.count[chosen], 1)[..., None]
        return self._rows[self._first[chosen][..., None] + place]


def split_evenly(groups: list[Indices], share: float) -> np.ndarray:
    """Marks a ``share`` of the rows, alike in each of the ``groups``, clients first.

    The same rows are marked every time, and never all of a client's.
    """
    order = np.lexsort((np.random.default_rng(0).random(len(groups[0])), *groups[::-1]))
    marked = np.zeros(len(order), bool)
    marked[order] = np.diff(np.floor(np.arange(len(order) + 1) * share + 0.5)) > 0
    has_rest = np.bincount(groups[0], ~marked) > 0
    return marked & has_rest[groups[0]]
