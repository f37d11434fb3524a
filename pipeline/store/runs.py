"""Arithmetic on runs of consecutive numbers."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

Whole = NDArray[np.int64]


def offsets(counts: Whole) -> Whole:
    """Where each run starts, when they are laid end to end."""
    return np.cumsum(counts) - counts


def expand(starts: Whole, counts: Whole) -> Whole:
    """Every number of every run."""
    return np.repeat(starts - offsets(counts), counts) + np.arange(counts.sum())


def in_blocks(starts: Whole, counts: Whole, size: int) -> Iterator[tuple[Whole, Whole]]:
    """`expand`, `size` numbers at a time, each with the run that it belongs to."""
    bounds = np.zeros(len(counts) + 1, np.int64)
    begins, ends = bounds[:-1], np.cumsum(counts, dtype=np.int64, out=bounds[1:])
    total = int(bounds[-1])
    for low in range(0, total, size):
        high = min(low + size, total)
        runs = np.arange(np.searchsorted(ends, low, side="right"), np.searchsorted(begins, high))
        run = np.repeat(runs, np.minimum(ends[runs], high) - np.maximum(begins[runs], low))
        yield run, starts[run] + np.arange(low, high) - begins[run]
