"""Receipts. One is written after the shards that it names, so whatever it lists is finished work."""

import hashlib
import io
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.store import bucket
from pipeline.store.chunks import CHUNKS, as_chunks
from pipeline.store.dataset import DatasetFolder
from pipeline.store.packer import Row
from pipeline.store.tables import table_of
from pipeline.threads import threaded

_HOME = "shards/receipts"


def write_receipt(folder: DatasetFolder, rows: list[Row]) -> None:
    folder.files.write(_named(data := _as_bytes(rows)), data)


def drop_receipt(folder: DatasetFolder, rows: list[Row]) -> None:
    folder.files.delete([_named(_as_bytes(rows))])


def _as_bytes(rows: list[Row]) -> bytes:
    pq.write_table(pa.Table.from_pylist(rows, CHUNKS), data := io.BytesIO(), write_statistics=False)
    return data.getvalue()


def _named(data: bytes) -> str:
    """By its checksum, since a damaged offset would go unseen into a version."""
    return f"{_HOME}/sha256-{hashlib.sha256(data).hexdigest()[:32]}.parquet"


def read_receipts(folder: DatasetFolder) -> Iterator[tuple[str, pa.Table]]:
    """By name. A damaged one lists nothing."""

    def read(name: str) -> tuple[str, pa.Table]:
        data = folder.files.read(name) or b""
        with suppress(pa.ArrowException, KeyError, ValueError):
            if ("sha256-" not in name or name == _named(data)) and (table := table_of(data)):
                return name, as_chunks(table)
        return name, CHUNKS.empty_table()

    names = (name for name in folder.files.list(_HOME) if name.endswith(".parquet"))
    return threaded(read, names, bucket.THREADS if folder.files.is_remote else None)
