"""Receipts. One is written after the shards that it names, so whatever it lists is finished work."""

import uuid
from collections.abc import Iterator

import pyarrow as pa

from pipeline.store import bucket
from pipeline.store.atomic import write_table
from pipeline.store.chunks import CHUNKS, as_chunks
from pipeline.store.dataset import DatasetFolder
from pipeline.store.packer import Row
from pipeline.store.tables import table_of
from pipeline.threads import threaded

_HOME = "shards/receipts"


def write_receipt(folder: DatasetFolder, rows: list[Row]) -> None:
    name = f"{_HOME}/{uuid.uuid4().hex[:16]}.parquet"
    write_table(folder.files.local / name, pa.Table.from_pylist(rows, CHUNKS))
    folder.files.send(name)


def read_receipts(folder: DatasetFolder) -> Iterator[tuple[str, pa.Table]]:
    """By name. A damaged one lists nothing."""

    def read(name: str) -> tuple[str, pa.Table]:
        try:
            return name, as_chunks(table_of(folder.files.read(name)) or CHUNKS.empty_table())
        except (pa.ArrowException, KeyError, ValueError):
            return name, CHUNKS.empty_table()

    names = (name for name in folder.files.list(_HOME) if name.endswith(".parquet"))
    return threaded(read, names, bucket.THREADS if folder.files.is_remote else None)
