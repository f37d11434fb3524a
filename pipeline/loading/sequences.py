"""Samples that are sequences: pieces of stored tokens, joined and padded."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import StoreError, as_declared
from pipeline.loading.buffers import Buffers
from pipeline.loading.memory import StoredArray
from pipeline.store.fields import Field, Fields, Pack
from pipeline.store.runs import Whole, offsets

Batch = dict[str, NDArray[Any]]

_FEW = 6  # Pieces, up to which a loop is quicker than numpy's calls.
_USUAL = 1 << 16  # Tokens. Shorter runs share one array to count with.


class Sequences:
    """A block of samples, each of `counts` consecutive pieces. A piece is a chunk, a row and a length."""

    def __init__(
        self, fields: Fields, arrays: Mapping[str, StoredArray], buffers: Buffers, pieces: Whole, counts: Whole
    ) -> None:
        self.size = len(counts)
        self._fields, self._arrays, self._buffers, self._pieces = fields, arrays, buffers, pieces
        self._bounds = np.append(offsets(counts), len(pieces))
        self.lengths = np.diff(np.append(0, np.cumsum(pieces[:, 2]))[self._bounds])
        if len(pieces):
            check_lengths(pieces[:, 2].min(), self.lengths.max(), next(iter(fields.values())).shape[0])

    @as_declared()
    def read(self, start: int = 0, stop: int | None = None, longest: int = 0) -> Batch:
        stop = self.size if stop is None else min(stop, self.size)
        chunk, row, length = self._pieces[self._bounds[start] : self._bounds[stop]].T
        totals, firsts, batch = self.lengths[start:stop, None], offsets(length), {}
        stored = {name: array.ragged(chunk, row, length) for name, array in self._arrays.items()}
        for name, field in self._fields.items():
            step = pack_of(field)
            width = field.shape[0] if step.fixed else max(self.longest(start, stop), longest)
            batch[name] = out = self._buffers.empty((len(totals), width), field.dtype)
            fill(out, step, stored[field.array], firsts, length, totals)
        return batch

    def longest(self, start: int, stop: int) -> int:
        return int(self.lengths[start:stop].max(initial=0))

    def are_alike(self, start: int, stop: int) -> bool:
        """Whether these samples have one length, and so can be read together and cut into batches afterwards."""
        return bool((self.lengths[start:stop] == self.lengths[start]).all())


def pack_of(field: Field) -> Pack:
    assert isinstance(field.step, Pack), "only some fields are sequences"
    return field.step


def check_lengths(shortest_piece: int, longest_sample: int, most: int) -> None:
    if shortest_piece < 1 or longest_sample > most:
        raise StoreError("The dataset is damaged: a sequence is longer than its fields, or has an empty piece.")


def fill(out: NDArray[Any], step: Pack, values: NDArray[Any], firsts: Any, lengths: Any, totals: Any) -> None:
    """Writes a batch, or one sample. `values` are its pieces end to end, and `totals` a column of samples' lengths."""
    is_full = len(values) == out.size
    if step.gives == "mask":
        out[:] = is_full or filled(out.shape[-1], totals, step)
        return
    flat = out.ravel() if is_full else np.empty(len(values), out.dtype)
    if step.gives != "positions":
        flat[:] = values
    elif len(firsts) <= _FEW:
        counting = _counting(out.shape[-1])
        for first, length in zip(firsts, lengths, strict=True):
            flat[first : first + length] = counting[:length]
    else:
        np.subtract(_counting(len(flat)), np.repeat(np.asarray(firsts, np.int32), lengths), out=flat)
    if step.first is not None:
        flat.put(firsts, step.first)
    if not is_full:
        width = out.shape[-1]
        # Where positions mark documents, the padding is one of its own.
        out[:] = _counting(width) - totals * (step.join != "none") if step.gives == "positions" else step.pad
        out[filled(width, totals, step)] = flat


def filled(width: int, totals: Any, step: Pack) -> NDArray[np.bool_]:
    places = _counting(width)
    found: NDArray[np.bool_] = (places[::-1] if step.left else places) < totals
    return found


def _counting(size: int) -> NDArray[np.int32]:
    return _up_to(max(1 << size.bit_length(), _USUAL))[:size]


@lru_cache(maxsize=4)
def _up_to(size: int) -> NDArray[np.int32]:
    return np.arange(size, dtype=np.int32)
