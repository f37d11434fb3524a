"""A file of any format, as blocks of rows."""

import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from pipeline.decoding import as_text
from pipeline.recipes import limits
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.delimited import read_delimited
from pipeline.recipes.tabular.objects import read_json
from pipeline.recipes.tabular.parquet import read_parquet
from pipeline.recipes.tabular.rows import (
    NoColumn,
    Rows,
    Wanted,
    check_columns,
)
from pipeline.recipes.tabular.workbook import read_workbook

_TEXTS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
PARQUET = (".parquet", ".pq", ".parq", ".parquet.gzip", ".parquet.snappy")
ENDINGS = (*_TEXTS, *(ending + ".gz" for ending in _TEXTS), *PARQUET, ".xlsx")

_POINTER_BYTES = range(120, 150)


def ending_of(name: str) -> str:
    """What decides how a file is read, and so belongs to its unit's key."""
    if name.lower().endswith(PARQUET):
        return ".parquet"
    plain = name.lower().removesuffix(".gz")
    return "." + plain.rpartition("/")[2].rpartition(".")[2] + name.lower()[len(plain) :]


def _refuse_pointer(path: str) -> None:
    if os.path.getsize(path) in _POINTER_BYTES and Path(path).read_bytes().startswith(b"version https://git-lfs."):
        raise Failed("not downloaded: it is only Git LFS's pointer to the file. Run `git lfs pull`")


@contextmanager
def open_text(path: str, name: str) -> Iterator[TextIO]:
    _refuse_pointer(path)
    try:
        with as_text(limits.Gzip(path) if name.lower().endswith(".gz") else open(path, "rb")) as text:
            yield text
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise Failed(f"damaged file: {error}") from error


def read_rows(path: str, name: str, wanted: Wanted) -> Iterator[Rows]:
    """Raises Failed where the file as a whole can't be read, or lacks a wanted column."""
    first, names = 1, dict[str, None]()
    try:
        for rows in _blocks(path, name, wanted):
            yield replace(rows, first=first)
            first += rows.size
            names |= dict.fromkeys(rows.columns)
            check_columns(len(names))
    except (pa.ArrowInvalid, RecursionError) as error:
        raise Failed(f"damaged file: {error}") from error
    if not wanted.is_in(names):
        raise wanted.lacking(names) if names else Failed("empty file: it has no rows")


def starts_with(path: str, name: str, wanted: Wanted) -> bool:
    """Whether the first block has a wanted column."""
    with suppress(NoColumn):
        return any(wanted.is_in(rows.columns) for rows in islice(read_rows(path, name, wanted), 1))
    return False


def _blocks(path: str, name: str, wanted: Wanted) -> Iterator[Rows]:
    ending = ending_of(name).removesuffix(".gz")
    if ending in PARQUET:
        _refuse_pointer(path)
        yield from read_parquet(path, wanted.sparse)
    elif ending == ".xlsx":
        yield from read_workbook(path, wanted)
    else:
        with open_text(path, name) as text:
            is_json = ending in (".json", ".jsonl", ".ndjson")
            yield from read_json(path, text, wanted) if is_json else read_delimited(text, wanted)
