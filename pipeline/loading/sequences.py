"""Samples that are sequences: pieces of stored tokens, joined and padded."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import StoreError
from pipeline.loading.memory import StoredArray
from pipeline.store.fields import Field, Fields, Pack
from pipeline.store.runs import Whole, offsets

Batch = dict[str, NDArray[Any]]


class Sequences:
    """A block of samples, each of `counts` consecutive pieces. A piece is a chunk, a row and a length."""

    def __init__(self, fields: Fields, arrays: Mapping[str, StoredArray], pieces: Whole, counts: Whole) -> None:
        self.size = len(counts)
        self._fields, self._arrays, self._pieces = fields, arrays, pieces
        self._bounds = np.append(offsets(counts), len(pieces))
        self._totals = np.diff(np.append(0, np.cumsum(pieces[:, 2]))[self._bounds])
        longest = next(iter(fields.values())).shape[0]
        if len(pieces) and (pieces[:, 2].min() < 1 or self._totals.max() > longest):
            raise StoreError("The dataset is damaged: a sequence is longer than its fields, or has an empty piece.")

    def read(self, start: int = 0, stop: int | None = None) -> Batch:
        stop = self.size if stop is None else min(stop, self.size)
        chunk, row, length = self._pieces[self._bounds[start] : self._bounds[stop]].T
        totals, firsts = self._totals[start:stop], offsets(length)
        position = np.arange(totals.sum()) - np.repeat(firsts, length)
        stored = {name: array.ragged(chunk, row, length, position) for name, array in self._arrays.items()}
        return {
            name: _padded(field, stored[field.array], position, firsts, totals) for name, field in self._fields.items()
        }


def _padded(field: Field, values: NDArray[Any], position: Whole, firsts: Whole, totals: Whole) -> NDArray[Any]:
    step = field.step
    assert isinstance(step, Pack)
    width = field.shape[0] if step.fixed else int(totals.max(initial=0))
    if step.gives == "mask":
        return (np.arange(width) < totals[:, None]).astype(field.dtype)
    flat = (position if step.gives == "positions" else values).astype(field.dtype)
    if step.first is not None:
        flat[firsts] = step.first
    if len(flat) == len(totals) * width:
        return flat.reshape(len(totals), width)
    out = np.full((len(totals), width), step.pad, field.dtype)
    if step.gives == "positions":  # Where positions mark documents, the padding is one of its own.
        out[:] = np.arange(width) - totals[:, None] * (step.join != "none")
    out[np.arange(width) < totals[:, None]] = flat
    return out
