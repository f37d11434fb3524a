"""Samples that are sequences: pieces of stored tokens, joined and padded."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import StoreError, as_declared
from pipeline.loading.buffers import Buffers
from pipeline.loading.memory import StoredArray
from pipeline.store.fields import Fields, Pack
from pipeline.store.runs import Whole, offsets

Batch = dict[str, NDArray[Any]]


class Sequences:
    """A block of samples, each of `counts` consecutive pieces. A piece is a chunk, a row and a length."""

    def __init__(
        self, fields: Fields, arrays: Mapping[str, StoredArray], buffers: Buffers, pieces: Whole, counts: Whole
    ) -> None:
        self.size = len(counts)
        self._fields, self._arrays, self._buffers, self._pieces = fields, arrays, buffers, pieces
        self._bounds = np.append(offsets(counts), len(pieces))
        self.lengths = np.diff(np.append(0, np.cumsum(pieces[:, 2]))[self._bounds])
        longest = next(iter(fields.values())).shape[0]
        if len(pieces) and (pieces[:, 2].min() < 1 or self.lengths.max() > longest):
            raise StoreError("The dataset is damaged: a sequence is longer than its fields, or has an empty piece.")

    @as_declared()
    def read(self, start: int = 0, stop: int | None = None, longest: int = 0) -> Batch:
        stop = self.size if stop is None else min(stop, self.size)
        chunk, row, length = self._pieces[self._bounds[start] : self._bounds[stop]].T
        totals, firsts, batch = self.lengths[start:stop], offsets(length), {}
        stored = {name: array.ragged(chunk, row, length) for name, array in self._arrays.items()}
        for name, field in self._fields.items():
            step = field.step
            assert isinstance(step, Pack)
            width = field.shape[0] if step.fixed else max(self.longest(start, stop), longest)
            batch[name] = out = self._buffers.empty((len(totals), width), field.dtype)
            if step.gives == "mask":
                out[:] = _filled(width, totals, step)
                continue
            values = stored[field.array]
            flat = out.reshape(-1) if len(values) == out.size else np.empty(len(values), field.dtype)
            if step.gives == "positions":
                np.subtract(_counting(len(flat)), np.repeat(firsts.astype(np.int32), length), out=flat)
            else:
                flat[:] = values
            if step.first is not None:
                flat[firsts] = step.first
            if len(flat) < out.size:
                # Where positions mark documents, the padding is one of its own.
                out[:] = (
                    np.arange(width) - totals[:, None] * (step.join != "none")
                    if step.gives == "positions"
                    else step.pad
                )
                out[_filled(width, totals, step)] = flat
        return batch

    def longest(self, start: int, stop: int) -> int:
        return int(self.lengths[start:stop].max(initial=0))

    def are_alike(self, start: int, stop: int) -> bool:
        """Whether these samples have one length, and so can be read together and cut into batches afterwards."""
        return bool((self.lengths[start:stop] == self.lengths[start]).all())


def _filled(width: int, totals: Whole, step: Pack) -> NDArray[np.bool_]:
    places = np.arange(width)
    return (places[::-1] if step.left else places) < totals[:, None]


def _counting(size: int) -> NDArray[np.int32]:
    return _up_to(1 << size.bit_length())[:size]


@lru_cache(maxsize=4)
def _up_to(size: int) -> NDArray[np.int32]:
    return np.arange(size, dtype=np.int32)
