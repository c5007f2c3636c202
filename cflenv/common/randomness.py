"""Counter-based random numbers.

A draw is a hash of the episode's key, a named stream, the round and a counter. It therefore does
not depend on the batch around a network, on the policy, or on any other draw.
"""

import math
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from cflenv.common.kernels import arrays, kernel
from cflenv.common.quantile import to_normal

# The constants of SplitMix64, as signed integers.
_STRIDE = 0x9E3779B97F4A7C15 - 2**64
_FIRST_FACTOR = 0xBF58476D1CE4E5B9 - 2**64
_SECOND_FACTOR = 0x94D049BB133111EB - 2**64
_MANTISSA_BITS = 23


def episode_key(seed: int, episode: int, *, evaluation: bool = False) -> int:
    """The key of a seed's n-th episode. Evaluation keys are odd and training keys even."""
    entropy = np.random.SeedSequence(seed, spawn_key=(episode,)).generate_state(1, np.uint64)
    return (int(entropy[0]) >> 2 << 1) | evaluation


@dataclass(frozen=True)
class Random:
    """The randomness of one round in each network."""

    key: Tensor  # [networks]
    round: Tensor  # [networks]

    def at_round(self, round: Tensor | int) -> "Random":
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
        stream_key = zlib.crc32(stream.encode())
        return [np.random.default_rng([key, stream_key]) for key in self.key.tolist()]

    def _draw(self, stream: str, counters: Tensor, shape: tuple[int, ...]) -> Tensor:
        """``counters`` has a row per network, or one for all."""
        stream_key = zlib.crc32(stream.encode())
        if not counters.is_cpu:
            return _hash(self.key, self.round, stream_key, counters).view(shape)
        key, round, rows = arrays(self.key, self.round, counters)
        return torch.from_numpy(_hash_kernel(key, round, stream_key, rows).reshape(shape))


@lru_cache(maxsize=64)
def _counters(count: int, torch_device: torch.device) -> Tensor:
    return torch.arange(count, device=torch_device)[None]


def _mix(bits: Any) -> Any:
    # The masks make the shifts logical on signed integers.
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * _FIRST_FACTOR
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * _SECOND_FACTOR
    return bits ^ ((bits >> 31) & (2**33 - 1))


def _hash(key: Tensor, round: Tensor, stream_key: int, counters: Tensor) -> Tensor:
    origin = _mix(_mix(key ^ stream_key) + round * _STRIDE)
    bits = _mix(origin[:, None] + counters * _STRIDE)
    return ((bits & (2**_MANTISSA_BITS - 1)).float() + 0.5) / 2**_MANTISSA_BITS


_compiled_mix = numba.njit(inline="always")(_mix)


@kernel
def _hash_kernel(key: Any, round: Any, stream_key: int, counters: Any) -> Any:
    draws = np.empty((len(key), counters.shape[1]), np.float32)
    half, scale = np.float32(0.5), np.float32(2.0**-_MANTISSA_BITS)
    for network in range(len(key)):
        origin = _compiled_mix(_compiled_mix(key[network] ^ stream_key) + round[network] * _STRIDE)
        row = counters[network % len(counters)]
        for index in range(len(row)):
            bits = _compiled_mix(origin + row[index] * _STRIDE)
            draws[network, index] = (np.float32(bits & (2**_MANTISSA_BITS - 1)) + half) * scale
    return draws
