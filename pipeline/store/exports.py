"""The mark by which an export's files are known."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.store import bucket
from pipeline.store.digests import digest
from pipeline.store.locations import is_url

_VERSION, _SHAPE = b"shardwright.export", b"shardwright.shape"


def _shape(schema: pa.Schema, rows: int) -> bytes:
    return digest(schema.names, rows).encode()


def marked(schema: pa.Schema, version: str, rows: int) -> pa.Schema:
    return schema.with_metadata({_VERSION: version, _SHAPE: _shape(schema, rows)})


def _opened(location: str | Path) -> pq.ParquetFile:
    """Of an object, only the footer is downloaded."""
    if not is_url(location):
        return pq.ParquetFile(location)
    end = bucket.tail(str(location), 8)
    size = int.from_bytes(end[:4], "little") if end.endswith(b"PAR1") else 0
    return pq.ParquetFile(pa.BufferReader(bucket.tail(str(location), size + 8)))


def exported_version(path: str | Path) -> str | None:
    """None too where a user has added or removed columns or rows, which keeps the mark."""
    with suppress(OSError, pa.ArrowException, KeyError, TypeError, UnicodeError), _opened(path) as file:
        marks, shape = file.schema_arrow.metadata, _shape(file.schema_arrow, file.metadata.num_rows)
        version: str = marks[_VERSION].decode()
        return version if marks.get(_SHAPE, shape) == shape else None
    return None
