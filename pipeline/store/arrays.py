"""Parquet files whose arrays can be used where they lie.

A file has one row per chunk and one column per array; a cell holds the array's values, flattened.
A column chunk that is uncompressed, plainly encoded, not nullable and a single page ends with its
values, byte for byte. The writer checks that this came true, and reports where each array is.
"""

import hashlib
import zlib
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pipeline.errors import StoreError
from pipeline.store.atomic import replacing

Arrays = Mapping[str, NDArray[Any]]

_GROUP_BYTES = 4 << 20
_LENGTH_BYTES = 4  # Parquet puts its length before each binary value.


class ArrayWriter:
    """Writes chunks that hold the same arrays. The file appears on `close`."""

    def __init__(self, path: Path) -> None:
        self.nbytes = 0
        self._path = path
        self._stack = ExitStack()
        self._scratch = self._stack.enter_context(replacing(path))
        self._writer: pq.ParquetWriter | None = None
        self._pending: list[Arrays] = []
        self._flushed = 0
        self._names: list[str] = []
        self.pieces: list[list[dict[str, Any]]] = []
        """After `close`, for each chunk: the `start`, `size` and `sha256` of the byte ranges that hold it."""
        self._groups: list[list[dict[str, tuple[int, int]]]] = []  # size and CRC, by row group and chunk

    def add(self, arrays: Arrays) -> None:
        self._names = self._names or sorted(arrays, key=lambda name: (arrays[name].nbytes, name))
        flat = {name: np.ascontiguousarray(arrays[name]).reshape(-1) for name in self._names}
        self._pending.append(flat)
        self.nbytes += sum(array.nbytes for array in flat.values())
        if self.nbytes - self._flushed >= _GROUP_BYTES:
            self._write_group()

    def close(self) -> list[dict[str, int]]:
        """Returns, for each chunk, the byte offset of each array."""
        with self._stack:
            self._write_group()
            assert self._writer is not None, "a file holds at least one chunk"
            self._writer.close()
            return self._locate()

    def _write_group(self) -> None:
        if not self._pending:
            return
        columns = {name: _column([chunk[name] for chunk in self._pending]) for name in self._pending[0]}
        schema = pa.schema([pa.field(name, column.type, nullable=False) for name, column in columns.items()])
        if self._writer is None:
            self._writer = pq.ParquetWriter(
                self._scratch,
                schema,
                compression="none",
                use_dictionary=False,
                write_statistics=False,
                write_batch_size=1 << 16,
                data_page_size=2**31 - 1,
                max_rows_per_page=2**31 - 1,
            )
        self._writer.write_table(pa.table(columns, schema=schema), row_group_size=len(self._pending))
        self._groups.append(
            [{name: (a.nbytes, zlib.crc32(a.data)) for name, a in chunk.items()} for chunk in self._pending]
        )
        self._pending, self._flushed = [], self.nbytes

    def _locate(self) -> list[dict[str, int]]:
        footer = pq.read_metadata(self._scratch)
        with pa.memory_map(str(self._scratch)) as file:
            data = memoryview(file.read_buffer())
        offsets: list[dict[str, int]] = []
        for number, chunks in enumerate(self._groups):
            found: list[dict[str, int]] = [{} for _ in chunks]
            for position, name in enumerate(chunks[0]):
                column = footer.row_group(number).column(position)
                end = column.data_page_offset + column.total_compressed_size
                for chunk, places in zip(reversed(chunks), reversed(found), strict=True):
                    size, crc = chunk[name]
                    if zlib.crc32(data[end - size : end]) != crc:
                        raise StoreError(
                            f"{self._path}: pyarrow {pa.__version__} did not store {name!r} in one piece, "
                            "so it could not be read in place."
                        )
                    places[name] = end - size
                    end -= size + _LENGTH_BYTES * (column.physical_type == "BYTE_ARRAY")
            offsets += found
            self.pieces += [_pieces(footer.row_group(number), data)] * len(chunks)
        return offsets


def _pieces(group: pq.RowGroupMetaData, data: memoryview) -> list[dict[str, Any]]:
    """The largest array lies last and by itself, so that fitting on the others need not download images or audio."""
    first, last = group.column(0), group.column(group.num_columns - 1)
    ends = sorted({first.data_page_offset, last.data_page_offset, last.data_page_offset + last.total_compressed_size})
    return [
        {"start": start, "size": end - start, "sha256": hashlib.sha256(data[start:end]).hexdigest()}
        for start, end in pairwise(ends)
    ]


def _column(arrays: list[NDArray[Any]]) -> pa.Array:
    values = arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
    data = pa.py_buffer(values)
    bounds = np.cumsum([0, *map(len, arrays)], dtype=np.int64)
    if values.itemsize < 4:  # Parquet would widen these, so they go in as bytes.
        ends = pa.py_buffer(bounds * values.itemsize)
        return pa.Array.from_buffers(pa.large_binary(), len(arrays), [None, ends, data])
    item = pa.field("element", pa.from_numpy_dtype(values.dtype), nullable=False)
    items = pa.Array.from_buffers(item.type, len(values), [None, data])
    return pa.Array.from_buffers(pa.large_list(item), len(arrays), [None, pa.py_buffer(bounds)], children=[items])
