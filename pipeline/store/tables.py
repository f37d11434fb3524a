"""Reading Parquet tables, and Arrow columns as numpy arrays."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pipeline.errors import StoreError

CODED = pa.dictionary(pa.int32(), pa.string())


@contextmanager
def _opened(path: Path | pa.BufferReader, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
    try:
        # `pq.read_table` would import pandas and the dataset engine.
        with pq.ParquetFile(path, metadata=footer, pre_buffer=False, page_checksum_verification=True) as file:
            yield file
    except (OSError, pa.ArrowException) as error:
        raise StoreError(f"{path} can't be read: {error}") from error


def _groups(file: pq.ParquetFile, groups: Sequence[int], columns: Sequence[str] | None) -> pa.Table:
    if len(groups) < 2:
        return file.read_row_groups(groups, columns)
    return pa.concat_tables(file.read_row_group(at, columns) for at in groups)  # At once it would take twice the room.


def read_table(path: Path | pa.BufferReader, columns: Sequence[str] | None = None) -> pa.Table:
    with _opened(path) as file:
        return _groups(file, range(file.num_row_groups), columns)


class Selector:
    """Reads some rows of a table, and only the row groups that hold them."""

    def __init__(self, path: Path) -> None:
        with _opened(path) as file:
            self._path, self._footer = path, file.metadata
        self._sizes = np.array(
            [self._footer.row_group(at).num_rows for at in range(self._footer.num_row_groups)], np.int64
        )
        self._ends = np.cumsum(self._sizes)

    def read(self, columns: Sequence[str], rows: NDArray[Any]) -> pa.Table:
        """Null at -1."""
        known = rows[rows >= 0]
        spans = np.searchsorted(self._ends, [known.min(), known.max()] if len(known) else [], side="right")
        group = spans[:1] if len(set(spans)) < 2 else np.searchsorted(self._ends, known, side="right")
        unused = self._sizes.copy()
        unused[used := np.unique(group)] = 0
        places = rows.astype(np.int64)
        places[rows >= 0] = known - np.cumsum(unused)[group]
        with _opened(self._path, self._footer) as file:
            return taker(places)(_groups(file, used.tolist(), columns))


def taker(rows: NDArray[Any]) -> Callable[[pa.Table], pa.Table]:
    """What takes these rows of a table, with null at -1. Long runs, as large files give, come without a copy."""
    firsts = np.append(0, np.flatnonzero(np.diff(rows) != 1) + 1)
    if not len(rows) or len(firsts) * 1000 > len(rows) or rows.min() < 0:
        indices = as_arrow(rows, valid=rows >= 0)
        return lambda table: table.take(indices)
    starts, lengths = rows[firsts].tolist(), np.diff(firsts, append=len(rows)).tolist()
    return lambda table: pa.concat_tables(map(table.slice, starts, lengths))


def table_of(data: bytes | None) -> pa.Table | None:
    """For files that only save work, and whose loss or damage is no fault."""
    with suppress(StoreError):
        return read_table(pa.BufferReader(data or b""))
    return None


def numbers(column: pa.Array | pa.ChunkedArray) -> NDArray[Any]:
    """A column of numbers or booleans without nulls, as an array that may be read-only."""
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if column.type == pa.bool_():
        return numbers(column.cast(pa.uint8())).view(bool)
    return np.from_dlpack(column)  # `to_numpy` would import pandas.


def distinct(column: pa.Array | pa.ChunkedArray) -> tuple[pa.Array, NDArray[np.int32]]:
    """A column's different values, in order of appearance, and each row's place among them."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if column.type == CODED:
        used, codes = distinct(column.indices)
        return column.dictionary.take(used), codes
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, numbers(encoded.indices)


def between_equal_ends(old: pa.Array | pa.ChunkedArray, new: pa.Array | pa.ChunkedArray) -> tuple[slice, slice]:
    """Two versions of a column mostly differ in one place, and only the rows there need be looked up."""

    def equal(size: int, *starts: int) -> NDArray[np.bool_]:
        return numbers(pc.equal(old.slice(starts[0], size), new.slice(starts[1], size)).fill_null(False))

    size = min(len(old), len(new))
    rest = size - (head := int(np.append(equal(size, 0, 0), False).argmin()))
    tail = int(np.append(equal(rest, len(old) - rest, len(new) - rest)[::-1], False).argmin())
    return slice(head, len(old) - tail), slice(head, len(new) - tail)


def all_composed(column: Any) -> Any:
    """`decoding.composed`, for a column of any type."""
    if column.type != pa.string() or not pc.any(pc.invert(pc.string_is_ascii(column))).as_py():
        return column
    values, codes = distinct(column)
    if (changed := pc.utf8_normalize(values, "NFC")).equals(values):
        return column
    return (pa.chunked_array([changed]) if isinstance(column, pa.ChunkedArray) else changed).take(as_arrow(codes))


def unpadded(column: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """In a column of text, 007 and 7.0 become 7. Tools write a whole number in each of these ways."""
    if column.type != pa.string():
        return column
    values, codes = distinct(column)
    return pc.replace_substring_regex(values, r"^0*(\d+)(?:\.0)?$", r"\1").take(as_arrow(codes))


def as_arrow(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Numbers as a column, without a copy. `pa.array` would import pandas."""
    mask = None if valid is None or valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
    data = pa.py_buffer(
        np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    )
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [mask, data])


def coded(codes: NDArray[Any], values: pa.Array) -> pa.DictionaryArray:
    """Text with few distinct values, which is then a small number a row in memory and on disk. Null at -1."""
    return pa.DictionaryArray.from_arrays(as_arrow(codes.astype(np.int32, copy=False), codes >= 0), values, safe=False)


def codes_in(column: pa.ChunkedArray, values: Sequence[str]) -> NDArray[np.int8]:
    """Each row's place among a few known values, or -1."""
    places = {value: place for place, value in enumerate(values)}
    parts = [np.zeros(0, np.int8)]
    for chunk in column.dictionary_encode().chunks:
        table = np.array([*(places.get(value, -1) for value in chunk.dictionary.to_pylist()), -1], np.int8)
        parts.append(table[or_else(chunk.indices, -1)])
    return np.concatenate(parts)


def sparing(values: NDArray[Any]) -> NDArray[Any]:
    """Fresh zeros take no memory until they are written to, and counts of rare things are mostly all zero."""
    return values if values.any() else np.zeros(len(values), values.dtype)


def table_from(columns: Mapping[str, Any]) -> pa.Table:
    """Of numpy's and Arrow's arrays, without a copy."""
    return pa.table({name: as_arrow(each) if isinstance(each, np.ndarray) else each for name, each in columns.items()})


def plain(table: pa.Table) -> pa.Table:
    """With coded columns as ordinary text."""
    kinds = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in table.schema.types)
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


def or_else(column: pa.Array | pa.ChunkedArray, value: int) -> NDArray[Any]:
    """`numbers`, with this in the place of nulls."""
    if not column.null_count:
        return numbers(column)
    return numbers(pc.coalesce(column, as_arrow(np.array([value]))[0].cast(column.type)))
