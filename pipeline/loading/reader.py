"""The one reading path: from samples' places to arrays, for training, fitting and checks alike."""

from collections.abc import Callable, Mapping
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.errors import as_declared
from pipeline.loading.buffers import Buffers
from pipeline.loading.memory import Integers, Runs, StoredArray
from pipeline.loading.sequences import Batch
from pipeline.loading.steps import Fitted, kernel
from pipeline.store.fields import Field, Fields

_LARGE = 2048  # Bytes per sample, from which a field is read a few batches at a time and not for a whole block.
_PIECE = 3 << 20  # Bytes delivered per step, so that the stored values are still in cache when it reads them.
_MOST_KEPT = 16 << 20  # Bytes. More would not stay in the CPU's cache, and so be no quicker than the files.


class FieldReader:
    def __init__(self, field: Field, fitted: Fitted) -> None:
        self.field = field
        self.sample_bytes = field.sample_bytes
        self.kernel = kernel(field, fitted)
        self._buffers = Buffers()

    def read(self, runs: Runs, chunk: Integers, start: int, stop: int) -> NDArray[Any]:
        count, field = stop - start, self.field
        if self.kernel is None:
            out = runs.read(start, stop)
        else:
            out = self._buffers.empty((count, prod(field.shape)), field.dtype)
            piece = max(1, _PIECE // max(self.sample_bytes, 1))
            for at in range(start, stop, piece):
                end = min(at + piece, stop)
                self.kernel(runs.read(at, end), chunk[at:end], out[at - start : end - start])
        out = out.reshape(count, *field.memory_shape)
        return np.moveaxis(out, -1, 1) if field.channels_last else out


class Block:
    """Many samples whose places are checked. `ready` has their small fields, read in a few numpy calls."""

    def __init__(
        self, size: int, ready: Batch, readers: Mapping[str, Callable[[int, int], NDArray[Any]] | None]
    ) -> None:
        self.size, self._ready, self._readers = size, ready, readers

    @as_declared()
    def read(self, start: int = 0, stop: int | None = None) -> Batch:
        stop = self.size if stop is None else min(stop, self.size)
        return {
            name: read(start, stop) if read else self._ready[name][start:stop] for name, read in self._readers.items()
        }

    def take(self, rows: Integers) -> "Block":
        """Of a block whose fields are all ready."""
        return Block(len(rows), {name: each.take(rows, axis=0) for name, each in self._ready.items()}, self._readers)

    def are_alike(self, start: int, stop: int) -> bool:
        return True


class Reader:
    """Reads fields from stored arrays. Safe to share between threads."""

    def __init__(self, fields: Fields, fitted: Fitted) -> None:
        self.fields = fields
        self.by_field = {name: FieldReader(field, fitted) for name, field in fields.items()}
        sizes = [reader.sample_bytes for reader in self.by_field.values()]
        self.small_bytes = sum(size for size in sizes if size < _LARGE)
        self.large_bytes = sum(sizes) - self.small_bytes

    def may_keep(self, samples: int) -> bool:
        """Whether a block of so many is worth keeping, to `take` from."""
        is_plain = not self.large_bytes and not any(field.channels_last for field in self.fields.values())
        return is_plain and samples * self.small_bytes <= _MOST_KEPT

    def block(self, arrays: Mapping[str, StoredArray], chunk: Integers, row: Integers) -> Block:
        """The samples at these rows of these chunks."""
        reads = {n: partial(self.by_field[n].read, runs, chunk) for n, runs in self.locate(arrays, chunk, row).items()}
        ready = {n: read(0, len(chunk)) for n, read in reads.items() if self.by_field[n].sample_bytes < _LARGE}
        return Block(len(chunk), ready, {name: None if name in ready else read for name, read in reads.items()})

    def locate(self, arrays: Mapping[str, StoredArray], chunk: Integers, row: Integers) -> dict[str, Runs]:
        starts: dict[str, Integers] = {}
        runs = {}
        for name, field in self.fields.items():
            if field.span and field.span.start not in starts:
                starts[field.span.start] = arrays[field.span.start].locate(chunk, row).read()[:, 0]
            start = starts[field.span.start] if field.span else row
            runs[name] = arrays[field.array].locate(chunk, start, field.span)
        return runs
