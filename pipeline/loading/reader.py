"""The one reading path: from samples' places to arrays, for training, fitting and checks alike."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.errors import StoreError
from pipeline.loading.buffers import Buffers
from pipeline.loading.memory import Integers, MappedFiles, Runs, StoredArray
from pipeline.loading.sequences import Batch
from pipeline.loading.steps import Fitted, kernel
from pipeline.store.chunks import distinct_files
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Field, Fields, Layout, layouts
from pipeline.store.tables import distinct, numbers

_LARGE = 2048  # Bytes per sample, from which a field is read a few batches at a time and not for a whole block.
_PIECE = 6 << 20  # Bytes delivered per step, so that the stored values are still in cache when it reads them.
_SMALL_PIECE = 1 << 20  # Scaling passes over its values several times.


class FieldReader:
    def __init__(self, field: Field, fitted: Fitted) -> None:
        self.field = field
        self.sample_bytes = prod(field.shape) * np.dtype(field.dtype).itemsize
        self._kernel = kernel(field, fitted)
        self._buffers = Buffers()

    def read(self, runs: Runs, chunk: Integers, start: int, stop: int) -> NDArray[Any]:
        count, field = stop - start, self.field
        if self._kernel is None:
            out = runs.read(start, stop)
        else:
            out = self._buffers.empty((count, prod(field.shape)), field.dtype)
            piece = max(1, (_SMALL_PIECE if self.sample_bytes < _LARGE else _PIECE) // max(self.sample_bytes, 1))
            for at in range(start, stop, piece):
                end = min(at + piece, stop)
                self._kernel(runs.read(at, end), chunk[at:end], out[at - start : end - start])
        out = out.reshape(count, *field.memory_shape)
        return np.moveaxis(out, -1, 1) if field.channels_last else out


class Block:
    """Many samples whose places are checked and whose small fields are read, all in a few numpy calls."""

    def __init__(self, chunk: Integers, readers: Mapping[str, FieldReader], runs: Mapping[str, Runs]) -> None:
        self.size = len(chunk)
        self._chunk, self._readers, self._runs = chunk, readers, runs
        self._small = {
            name: reader.read(runs[name], chunk, 0, self.size)
            for name, reader in readers.items()
            if reader.sample_bytes < _LARGE
        }

    def read(self, start: int = 0, stop: int | None = None) -> Batch:
        stop, small = self.size if stop is None else min(stop, self.size), self._small
        return {
            name: small[name][start:stop] if name in small else reader.read(self._runs[name], self._chunk, start, stop)
            for name, reader in self._readers.items()
        }

    def are_alike(self, start: int, stop: int) -> bool:
        return True


class Reader:
    """Reads fields from the shards that a chunk table names. Safe to share between threads."""

    def __init__(self, folder: DatasetFolder, chunks: pa.Table, fields: Fields, fitted: Fitted) -> None:
        self.fields = fields
        self.arrays = _map_arrays(folder, chunks, layouts(fields))
        self._readers = {name: FieldReader(field, fitted) for name, field in fields.items()}
        sizes = [reader.sample_bytes for reader in self._readers.values()]
        self.small_bytes = sum(size for size in sizes if size < _LARGE)
        self.large_bytes = sum(sizes) - self.small_bytes

    def block(self, chunk: Integers, row: Integers) -> Block:
        """The samples at these rows of these chunks."""
        return Block(chunk, self._readers, self.locate(chunk, row))

    def locate(self, chunk: Integers, row: Integers) -> dict[str, Runs]:
        starts: dict[str, Integers] = {}
        runs = {}
        for name, field in self.fields.items():
            if field.span and field.span.start not in starts:
                starts[field.span.start] = self.arrays[field.span.start].locate(chunk, row).read()[:, 0]
            start = starts[field.span.start] if field.span else row
            runs[name] = self.arrays[field.array].locate(chunk, start, field.span)
        return runs


def _map_arrays(folder: DatasetFolder, chunks: pa.Table, wanted: Mapping[str, Layout]) -> dict[str, StoredArray]:
    shards, shard_of_chunk = distinct_files(chunks["shard"])
    files = MappedFiles([folder.path(shard) for shard in shards])
    lists = chunks["arrays"].combine_chunks()
    entries, chunk_of_entry = lists.flatten(), numbers(pc.list_parent_indices(lists))
    names, name_of_entry = distinct(entries.field("name"))
    codes = {name: code for code, name in enumerate(names.to_pylist())}
    arrays = {}
    for name, layout in wanted.items():
        found = name_of_entry == codes.get(name, -1)
        chunk = chunk_of_entry[found]
        if (shard_of_chunk[chunk] < 0).any():
            raise StoreError(f"{folder.root} is damaged: the array {name!r} is in no shard.")
        offset, rows = np.zeros((2, len(chunks)), np.int64)
        offset[chunk] = numbers(entries.field("offset"))[found]
        rows[chunk] = numbers(entries.field("rows"))[found]
        arrays[name] = StoredArray(name, layout, files, shard_of_chunk, offset, rows)
    return arrays
