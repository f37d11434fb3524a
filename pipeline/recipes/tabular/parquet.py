"""Parquet, as its writers meant it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.recipes import limits
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.rows import BLOCK_BYTES, BLOCK_ROWS, INDEX, Rows, column_names, from_values
from pipeline.store.tables import as_arrow, numbers

_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_INTERVAL, _INTERVAL_SECONDS = pa.binary(12), (30 * 86400, 86400, 0.001)  # Months, days and milliseconds.
# By default the whole file would be held, checksums ignored, and Spark's 9999-12-31 wrap to 1816.
_CAREFUL = {"pre_buffer": False, "page_checksum_verification": True, "coerce_int96_timestamp_unit": "us"}


class _OfPandas(NamedTuple):
    unnamed: bool = False
    """Whether the column `index` is an index that had no name, as fastparquet writes one."""
    counted: tuple[tuple[str, range], ...] = ()
    """A named index of evenly spaced numbers, which has no column."""
    durations: frozenset[str] = frozenset()


def read_parquet(path: str, sparse: bool) -> Iterator[Rows]:
    try:
        with open(path, "rb") as stream, pq.ParquetFile(stream, buffer_size=1 << 16, **_CAREFUL) as file:
            yield from _blocks(file, sparse)
    except OSError as error:  # Without an errno, it is how Arrow reports a damaged page.
        raise (error if error.errno else Failed(f"damaged file: {error}")) from None


def _blocks(file: pq.ParquetFile, sparse: bool) -> Iterator[Rows]:
    schema, footer = file.schema_arrow, file.metadata
    limits.at_most(limits.ROWS, footer.num_rows, "too many rows", "of them")
    noted, first = _of_pandas(schema, footer.num_rows), 0
    stored = [*(name for name, _ in noted.counted), *schema.names]
    names = column_names("" if noted.unnamed and name == INDEX else name for name in stored)
    durations = {*noted.durations, *(each.path for each in file.schema if each.converted_type == "INTERVAL")}
    size = sum(footer.row_group(at).total_byte_size for at in range(footer.num_row_groups))
    rows = min(max(BLOCK_BYTES * footer.num_rows // max(size, 1), 1), BLOCK_ROWS)
    for batch in file.iter_batches(rows) if footer.num_rows else [schema.empty_table()]:
        counted = [pa.array(values[first : first + len(batch)], pa.int64()) for _, values in noted.counted]
        columns = zip(names, stored, [*counted, *batch.columns], strict=True)
        yield Rows(len(batch), {name: _flat(each, sparse, own in durations) for name, own, each in columns if name})
        first += len(batch)


def _of_pandas(schema: pa.Schema, rows: int) -> _OfPandas:
    """What only pandas' metadata says. Another program may have changed the file, and kept that."""
    with suppress(ValueError, KeyError, TypeError, AttributeError, OverflowError):
        noted = schema.pandas_metadata  # Each use parses it.
        index, columns = noted["index_columns"], noted["columns"]
        named = (each for each in index if isinstance(each, dict) and each["name"] not in (None, *schema.names))
        ranges = ((str(each["name"]), range(each["start"], each["stop"], each["step"])) for each in named)
        return _OfPandas(
            INDEX in index and noted.get("creator", {}).get("library") == "fastparquet",
            tuple((name, values) for name, values in ranges if len(values) == rows),
            frozenset(each["name"] for each in columns if "timedelta" in each["numpy_type"]),
        )
    return _OfPandas()


def _flat(column: pa.Array, sparse: bool, is_duration: bool) -> pa.Array:
    if not len(column):
        return pa.array([], pa.string())
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(kind := column.type) or pa.types.is_floating(kind):
        return column
    if pa.types.is_decimal(kind) and kind.scale > 0:  # As text, 1.234 could mean 1234.
        return column
    if pa.types.is_duration(kind) or (is_duration and pa.types.is_time64(kind)):
        return pc.divide(column.view(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[kind.unit])
    if is_duration and kind == _INTERVAL:
        parts = np.frombuffer(column.buffers()[1], "<u4", 3 * len(column), 12 * column.offset).reshape(-1, 3)
        return as_arrow(parts @ _INTERVAL_SECONDS, numbers(column.is_valid()))
    if pa.types.is_time(kind):  # As other formats write it.
        return pc.replace_substring_regex(column.cast(pa.string()), r"\.0+$", "")
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return from_values(_without_nulls(column.to_pylist()) if sparse else column.to_pylist())


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
