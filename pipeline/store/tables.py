"""Reading Parquet tables, and Arrow columns as numpy arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from pipeline.errors import StoreError


def read_table(path: Path, columns: Sequence[str] | None = None) -> pa.Table:
    try:
        with pq.ParquetFile(path) as file:  # `pq.read_table` would import pandas and the dataset engine.
            return file.read(columns)
    except (OSError, pa.ArrowException) as error:
        raise StoreError(f"{path} can't be read: {error}") from error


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
    encoded = column.dictionary_encode(null_encoding="encode")
    return encoded.dictionary, numbers(encoded.indices)
