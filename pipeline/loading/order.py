"""The order of an epoch: a pure function of seed, epoch and position."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from math import isqrt

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]

_ROUNDS = 6


@dataclass(frozen=True)
class Order:
    """Maps positions 0 .. size-1 to sample numbers, one to one. Without a seed, in order.

    Any position costs the same and nothing is held per sample, so an epoch can start anywhere, and
    be shared out in any way. No library's random generator is used: the order never changes.
    """

    size: int
    seed: int | None = None

    def at(self, epoch: int, positions: Positions) -> Positions:
        if self.seed is None:
            return positions
        return permute(positions, self.size, f"{self.seed}/{epoch}")


def permute(values: Positions, size: int, key: str) -> Positions:
    """A keyed permutation of range(size): a Feistel network on a square just large enough."""
    side = max(isqrt(max(size - 1, 0)) + 1, 4)
    tables = _round_tables(side, key)
    result = _feistel(values, side, tables)
    outside = np.flatnonzero(result >= size)
    while len(outside):  # Following a value's cycle until it is back in range keeps the mapping one to one.
        result[outside] = _feistel(result[outside], side, tables)
        outside = outside[result[outside] >= size]
    return result


def _feistel(values: Positions, side: int, tables: NDArray[np.uint64]) -> Positions:
    high = values // side
    left, right = high.view(np.uint64), (values - high * side).view(np.uint64)
    for table in tables:
        mixed = table.take(right.view(np.int64))
        mixed += left
        # Modulo `side` without dividing: the subtraction wraps to a huge number where none is due.
        left, right = right, np.minimum(mixed, mixed - np.uint64(side), out=mixed)
    return (left * np.uint64(side) + right).view(np.int64)


@lru_cache(maxsize=16)
def _round_tables(side: int, key: str) -> NDArray[np.uint64]:
    noise = np.frombuffer(hashlib.shake_128(key.encode()).digest(_ROUNDS * side * 4), "<u4")
    return (noise.astype(np.uint64) % side).reshape(_ROUNDS, side)
