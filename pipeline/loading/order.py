"""The order of an epoch: a pure function of seed, epoch and position."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from math import isqrt

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]

_ROUNDS = 6
_RUNS = 32  # In a buffer.


@dataclass(frozen=True)
class Order:
    """Maps positions 0 .. size-1 to sample numbers, one to one. Without a seed, in order.

    Any position costs the same and nothing is held per sample, so an epoch can start anywhere, and
    be shared out in any way. No library's random generator is used: the order never changes.
    """

    size: int
    seed: int | None = None
    buffer: int | None = None

    def at(self, epoch: int, positions: Positions) -> Positions:
        if self.seed is None:
            return positions
        key = f"{self.seed}/{epoch}"
        if self.buffer is None or self.buffer >= self.size:
            return permute(positions, self.size, key)
        return _buffered(positions, self.size, self.buffer, key)


def window_size(buffer: int) -> int:
    """The positions that are mixed with each other: a whole number of runs."""
    return buffer - buffer % max(buffer // _RUNS, 1)


def _buffered(positions: Positions, size: int, buffer: int, key: str) -> Positions:
    """Shuffles runs of samples, and mixes each window of those. Each epoch cuts its runs elsewhere."""
    run = max(buffer // _RUNS, 1)
    width, runs = window_size(buffer), size // run
    window, place = np.divmod(positions, width)
    last = window == size // width  # It is shorter.
    turn = permute(window[~last], size // width, key + "/turns") * 2_654_435_761 % width
    place[~last] = permute((place[~last] + turn) % width, width, key + "/window")
    place[last] = permute(place[last], size % width, key + "/last")
    which, within = np.divmod(window * width + place, run)
    whole = which < runs
    which[whole] = permute(which[whole], runs, key + "/runs")
    result: Positions = (which * run + within + int(keyed_fraction(key) * size)) % size
    return result


def keyed_fraction(key: str) -> float:
    """From 0 to below 1."""
    return int.from_bytes(hashlib.shake_128(f"{key}/fraction".encode()).digest(6)) / 2**48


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


def _feistel(values: Positions, side: int, tables: list[Positions]) -> Positions:
    """The halves count modulo `side`, but are reduced only at the end."""
    left = values // side
    right = values - left * side
    for table in tables:
        left += table.take(right)
        left, right = right, left
    left -= left // side * side + right // side
    left *= side
    left += right
    return left


@lru_cache(maxsize=16)
def _round_tables(side: int, key: str) -> list[Positions]:
    """Each repeats as far as a half may have grown by its round."""
    noise = np.frombuffer(hashlib.shake_128(key.encode()).digest(_ROUNDS * side * 4), "<u4")
    rounds = (noise.astype(np.int64) % side).reshape(_ROUNDS, side)
    return [np.tile(table, (at + 3) // 2) for at, table in enumerate(rounds)]
