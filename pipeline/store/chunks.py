"""The chunk table: where each encoded chunk's arrays and records are stored."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.store.digests import file_digest
from pipeline.store.tables import distinct, numbers


class StoredFile(NamedTuple):
    path: str
    """From the dataset's folder, with `/`."""
    size: int
    sha256: str

    @classmethod
    def of(cls, root: Path, path: Path) -> "StoredFile":
        return cls(path.relative_to(root).as_posix(), path.stat().st_size, file_digest(path))


class Piece(NamedTuple):
    """Some whole arrays of a shard, which can be downloaded and verified without the rest."""

    path: str
    size: int
    sha256: str
    start: int


_PIECE = pa.struct([("start", pa.int64()), ("size", pa.int64()), ("sha256", pa.string())])
_FILE = pa.struct([("path", pa.string()), ("size", pa.int64()), ("sha256", pa.string())])
_ARRAY = pa.struct(
    [
        ("name", pa.string()),
        ("dtype", pa.string()),
        ("shape", pa.list_(pa.int64())),  # of one row
        ("rows", pa.int64()),
        ("offset", pa.int64()),  # in bytes, within the shard
    ]
)
CHUNKS = pa.schema(
    [
        ("key", pa.string()),  # of the unit
        ("records", pa.int64()),
        ("samples", pa.int64()),
        ("shard", _FILE),  # null without samples
        ("arrays", pa.list_(_ARRAY)),
        ("record_file", _FILE),
        ("first_record", pa.int64()),
        ("error", pa.string()),  # why the whole unit failed; such a row names no files
        ("pieces", pa.list_(_PIECE)),  # which hold its arrays; without any, the shard is one piece
    ]
)


def as_chunks(table: pa.Table) -> pa.Table:
    """A stored table may lack `pieces`."""
    if "pieces" not in table.column_names:
        table = table.append_column("pieces", pa.nulls(len(table), CHUNKS.field("pieces").type))
    return table.select(CHUNKS.names).cast(CHUNKS)


def distinct_files(column: pa.ChunkedArray) -> tuple[list[StoredFile], NDArray[np.int64]]:
    """The files that a column of the chunk table names, and each chunk's place among them (-1 for none)."""
    present = column.drop_null().combine_chunks()
    _, codes = distinct(present.field("path"))
    firsts = np.unique(codes, return_index=True)[1]
    places = np.full(len(column), -1)
    places[numbers(column.is_valid())] = codes
    return [StoredFile(**present[int(first)].as_py()) for first in firsts], places


def stored_files(chunks: pa.Table) -> list[StoredFile]:
    """Each file that the chunks need, once."""
    return distinct_files(chunks["shard"])[0] + distinct_files(chunks["record_file"])[0]
