"""Counter-based random numbers.

A draw is a hash of the episode's key, a named stream, the round and a counter. It therefore does
not depend on the batch around a network, on the policy, or on any other draw.
"""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from cflenv import kernels
from cflenv.common.quantile import to_normal
from cflenv.kernels.draws import MANTISSA_BITS, STRIDE, mix


def episode_key(seed: int, episode: int, *, evaluation: bool = False) -> int:
    """The key of a seed's n-th episode. Evaluation keys are odd and training keys even."""
    entropy = np.random.SeedSequence(seed, spawn_key=(episode,)).generate_state(1, np.uint64)
    return (int(entropy[0]) >> 2 << 1) | evaluation


def generator(key: int, stream: str) -> np.random.Generator:
    return np.random.default_rng([key, zlib.crc32(stream.encode())])


@dataclass(frozen=True)
class Random:
    """The randomness of one round in each network."""

    key: Tensor  # [networks]
    round: Tensor  # [networks]

    def at_round(self, round: Tensor | int) -> Random:
        return Random(self.key, torch.zeros_like(self.round) + round)

    def uniform_at(self, stream: str, counters: Tensor) -> Tensor:
        """A draw in (0, 1) for each counter, ``[networks, ...]``. Equal counters draw alike."""
        return self._draw(stream, counters.flatten(1), counters.shape)

    def uniform(self, stream: str, *shape: int) -> Tensor:
        """Draws in (0, 1), ``[networks, *shape]``. A longer first axis only adds draws."""
        return self._draw(
            stream, _counters(math.prod(shape), self.key.device), (len(self.key), *shape)
        )

    def normal(self, stream: str, *shape: int) -> Tensor:
        return to_normal(self.uniform(stream, *shape))

    def integers(self, stream: str, high: int, *shape: int) -> Tensor:
        return (self.uniform(stream, *shape).double() * high).long()

    def generators(self, stream: str) -> list[np.random.Generator]:
        """A NumPy generator per network, for what is drawn once, when an episode starts."""
        return [generator(key, stream) for key in self.key.tolist()]

    def _draw(self, stream: str, counters: Tensor, shape: tuple[int, ...]) -> Tensor:
        """``counters`` has a row per network, or one for all."""
        stream_key = zlib.crc32(stream.encode())
        if kernels.draws.uniform.accepts(counters):
            inputs = self.key, self.round, stream_key, counters
            return kernels.draws.uniform.fill(shape, *inputs, dtype=np.float32)
        origin = mix(mix(self.key ^ stream_key) + self.round * STRIDE)
        bits = mix(origin[:, None] + counters * STRIDE) & (2**MANTISSA_BITS - 1)
        return ((bits.float() + 0.5) / 2**MANTISSA_BITS).view(shape)


@lru_cache(maxsize=64)
def _counters(count: int, torch_device: torch.device) -> Tensor:
    return torch.arange(count, device=torch_device)[None]
