"""The mark by which an export's files are known."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.store import bucket
from pipeline.store.digests import digest
from pipeline.store.locations import is_url
from pipeline.store.version import Version

_VERSION, _SHAPE, _CHUNKS = b"shardwright.export", b"shardwright.shape", b"shardwright.chunks"
_USUAL_FOOTER = 1 << 16


def _shape(schema: pa.Schema, rows: int) -> bytes:
    return digest(schema.names, rows).encode()


def marked(schema: pa.Schema, version: Version, rows: int) -> pa.Schema:
    marks = {_VERSION: version.version, _SHAPE: _shape(schema, rows), _CHUNKS: version.chunks.sha256}
    return schema.with_metadata(marks)


def _opened(location: str | Path) -> pq.ParquetFile:
    """Of an object, only the footer is downloaded."""
    if not is_url(location):
        return pq.ParquetFile(location)
    end = bucket.tail(str(location), _USUAL_FOOTER)
    size = int.from_bytes(end[-8:-4], "little") + 8 if end.endswith(b"PAR1") else 0
    return pq.ParquetFile(pa.BufferReader(end if size <= len(end) else bucket.tail(str(location), size)))


def _marks(path: str | Path) -> dict[bytes, bytes]:
    """Empty where a user has added or removed columns or rows, which keeps them."""
    with suppress(OSError, pa.ArrowException, UnicodeError), _opened(path) as file:
        marks, shape = dict(file.schema_arrow.metadata or {}), _shape(file.schema_arrow, file.metadata.num_rows)
        return marks if marks.get(_SHAPE, shape) == shape else {}
    return {}


def is_export(path: str | Path) -> bool:
    return _VERSION in _marks(path)


def is_export_of(version: Version, path: str | Path) -> bool:
    """Not once that version has been mended, since the export may hold the damage."""
    marks, chunks = _marks(path), version.chunks.sha256.encode()
    return marks.get(_VERSION) == version.version.encode() and marks.get(_CHUNKS, chunks) == chunks
