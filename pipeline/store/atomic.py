"""Files that appear whole or not at all."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

GROUP_ROWS = 1 << 18  # A few rows can then be read without the rest.
# Floats and hashes hardly compress. Counts are mostly long runs, which Snappy reads three times as slowly.
_CODECS = {pa.float64(): "none", pa.uint64(): "none", pa.int32(): "zstd"}


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch path that, once written and flushed, takes the place of `path`.

    A finished file is never written to: a reader that has it mapped keeps the old bytes.
    """
    _make_folder(path.parent)
    scratch = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield scratch
        _flush(scratch)
        os.replace(scratch, path)
        _flush(path.parent)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def as_json(value: object) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode()


def write_json(path: Path, value: object) -> None:
    write_bytes(path, as_json(value))


def write_table(path: Path, table: pa.Table) -> None:
    with replacing(path) as scratch, table_writer(scratch, table.schema, checksums=True) as writer:
        writer.write_table(table, GROUP_ROWS)


def table_writer(path: Path, schema: pa.Schema, checksums: bool = False) -> pq.ParquetWriter:
    # Parquet would otherwise try a dictionary, and keep statistics, for columns of millions of distinct values.
    coded = [column.name for column in schema if pa.types.is_dictionary(column.type)]
    codecs = {column.name: _CODECS.get(column.type, "snappy") for column in schema}
    return pq.ParquetWriter(
        path,
        schema,
        use_dictionary=coded,
        write_statistics=False,
        compression=codecs,
        write_batch_size=1 << 16,
        write_page_checksum=checksums,
    )


def copy(source: Path, path: Path) -> None:
    with replacing(path) as scratch:
        shutil.copyfile(source, scratch)


def sweep(folder: Path) -> None:
    """Deletes the scratch files of writers that were killed. Nothing may be writing there."""
    for path in folder.glob(f".{'[0-9a-f]' * 32}.tmp"):
        path.unlink(missing_ok=True)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        _flush(folder.parent)  # Or a power cut could lose the folder, and keep what points into it.


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
