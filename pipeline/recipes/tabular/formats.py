"""Each format, as blocks of rows."""

import gzip
import json
import os
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial, reduce
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pipeline.decoding import as_text
from pipeline.errors import listing, suggest
from pipeline.recipes import limits
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.delimited import read_delimited
from pipeline.recipes.tabular.rows import (
    BLOCK_ROWS,
    NoColumn,
    Rows,
    Wanted,
    check_columns,
    column_names,
    filled,
    from_values,
    lines_of,
)

_TEXTS = (".csv", ".tsv", ".json", ".jsonl", ".ndjson")
ENDINGS = (*_TEXTS, *(ending + ".gz" for ending in _TEXTS), ".parquet", ".pq", ".xlsx")

_BLOCK_BYTES = 8 << 20
_POINTER_BYTES = range(120, 150)
_PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_DECLARED = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_FILLED = re.compile(rb' r="([A-Z]{1,3})(\d{1,9})"[^<>]*>\s*<(?:\w+:)?(?:v|is|f)\b')


def ending_of(name: str) -> str:
    """What decides how a file is read, and so belongs to its unit's key."""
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
    if ending in (".parquet", ".pq"):
        try:
            yield from _parquet(path, wanted.sparse)
        except OSError as error:  # Without an errno, it is how Arrow reports a damaged page.
            raise (error if error.errno else Failed(f"damaged file: {error}")) from None
    elif ending == ".xlsx":
        yield from _sheet(path, wanted)
    else:
        with open_text(path, name) as text:
            yield from (
                _json(path, text, wanted) if ending in (".json", ".jsonl", ".ndjson") else read_delimited(text, wanted)
            )


def _parquet(path: str, sparse: bool) -> Iterator[Rows]:
    _refuse_pointer(path)
    # By default the whole file would be held, checksums ignored, and Spark's 9999-12-31 wrap to 1816.
    careful = {"pre_buffer": False, "page_checksum_verification": True, "coerce_int96_timestamp_unit": "us"}
    with open(path, "rb") as stream, pq.ParquetFile(stream, buffer_size=1 << 16, **careful) as file:
        names, footer = column_names(file.schema_arrow.names), file.metadata
        limits.at_most(limits.ROWS, footer.num_rows, "too many rows", "of them")
        size = sum(footer.row_group(at).total_byte_size for at in range(footer.num_row_groups))
        rows = min(max(_BLOCK_BYTES * footer.num_rows // max(size, 1), 1), BLOCK_ROWS)
        for batch in file.iter_batches(rows) if footer.num_rows else [file.schema_arrow.empty_table()]:
            yield Rows(
                len(batch), {n: _flat(column, sparse) for n, column in zip(names, batch.columns, strict=True) if n}
            )


def _flat(column: pa.Array, sparse: bool) -> pa.Array:
    if not len(column):
        return pa.array([], pa.string())
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
        return column
    if pa.types.is_decimal(column.type) and column.type.scale > 0:  # As text, 1.234 could mean 1234.
        return column
    if pa.types.is_duration(column.type):
        return pc.divide(column.cast(pa.int64()).cast(pa.float64(), safe=False), _PER_SECOND[column.type.unit])
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return from_values(_without_nulls(column.to_pylist()) if sparse else column.to_pylist())


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _check_workbook(path: str) -> None:
    """A sheet is held with all its empty cells, so one stray value far below can take any amount of memory."""
    if not zipfile.is_zipfile(path):
        return
    with limits.open_archive(path, limits.DOCUMENT_BYTES) as archive:
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(name) as sheet:
                # The declared extent also counts cells that are only formatted.
                if _cells_up_to(_DECLARED.findall(start := sheet.read(4096))) > limits.CELLS:
                    parts = chain([start], iter(partial(sheet.read, _BLOCK_BYTES), b""))
                    cells = _cells_up_to(place for part in parts for place in _FILLED.findall(part))
                    limits.at_most(limits.CELLS, cells, "too many cells", "up to the last values", "Delete stray ones")


def _cells_up_to(places: Iterable[tuple[bytes, bytes]]) -> int:
    width = height = 0
    for letters, row in places:
        width, height = max(width, reduce(lambda sum, each: 26 * sum + each - 64, letters, 0)), max(height, int(row))
    return width * height


def _sheet(path: str, wanted: Wanted) -> Iterator[Rows]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        _check_workbook(path)
        with open(path, "rb") as stream:
            book = CalamineWorkbook.from_filelike(stream)
            if wanted.sheet and wanted.sheet not in book.sheet_names:
                raise Failed(f"no such sheet: {wanted.sheet!r}. {suggest(wanted.sheet, book.sheet_names)}")
            sheets = {n: book.get_sheet_by_name(n).to_python() for n in book.sheet_names if wanted.sheet in (None, n)}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise Failed(f"damaged file: {error}") from error
    found = {name: at for name, rows in sheets.items() for at in wanted.headers(rows)[:1]}
    if not found:
        raise wanted.lacking(max((row for rows in sheets.values() for row in rows[:10]), key=filled, default=[]))
    if len(found) > 1:
        raise Failed(f"several sheets: {listing(list(found))} each hold a table. Choose one with `options.sheet`")
    ((name, at),) = found.items()
    names, rows = column_names(sheets[name][at]), [row for row in sheets[name][at + 1 :] if filled(row)]
    for start in range(0, len(rows) or 1, BLOCK_ROWS):
        block = rows[start : start + BLOCK_ROWS]
        columns = {
            n: from_values([None if row[c] == "" else row[c] for row in block]) for c, n in enumerate(names) if n
        }
        yield Rows(len(block), columns, margin=None if names[0] else from_values([row[0] for row in block]))


def check_document(path: str) -> None:
    limits.at_most(limits.DOCUMENT_BYTES, os.path.getsize(path), "file too large", "bytes", "Save it as JSON Lines")


def _json(path: str, text: TextIO, wanted: Wanted) -> Iterator[Rows]:
    """JSON Lines or one document, whichever the ending says it is."""
    lines = filter(str.strip, text if os.path.getsize(path) <= limits.DOCUMENT_BYTES else lines_of(text))
    head = list(islice(lines, 10))
    if (
        len(head) > 1
        and any(line[0] == "{" and isinstance(_value(line), dict) for line in head)
        and head[0].strip()[0] != "["
    ):
        items: Iterable[tuple[Any, int]] = ((_value(line), len(line)) for line in chain(head, lines))
    else:
        check_document(path)
        whole = "".join(head) + text.read()
        objects = _objects(_value(whole), wanted) if head else []
        items = ((each, len(whole) // len(objects)) for each in objects)
    block, size = [], 0
    for item, length in items:
        block.append(item)
        if (size := size + length) >= _BLOCK_BYTES:
            yield _of_objects(block)
            block, size = [], 0
    yield _of_objects(block)


def _value(text: str) -> Any:
    try:
        return json.loads(text, strict=False)
    except ValueError as error:
        return error


def _objects(document: Any, wanted: Wanted) -> list[Any]:
    """A list of rows, by itself or as an object's one list. Or an object of columns: lists, or as pandas writes."""
    if isinstance(document, ValueError):
        raise Failed(f"not JSON: {document}")
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if {"columns", "data"} <= document.keys() and all(isinstance(row, list) for row in document["data"]):
        return [dict(zip(document["columns"], row, strict=False)) for row in document["data"]]
    is_named = bool(wanted.columns) and wanted.is_in(document)
    if (is_named or len(document) > 1) and all(
        isinstance(each, dict) and (is_named or all(map(str.isdigit, each))) for each in document.values()
    ):
        labels = dict.fromkeys(label for column in document.values() for label in column)
        return [{name: column.get(label) for name, column in document.items()} for label in labels]
    lists = [each for each in document.values() if isinstance(each, list) and each and isinstance(each[0], dict)]
    sizes = {len(each) if isinstance(each, list) else 0 for each in document.values()}
    if len(lists) < (len(document) if is_named else 1) and len(sizes) == 1 and all(sizes):
        return [dict(zip(document, row, strict=True)) for row in zip(*document.values(), strict=True)]
    return lists[0] if len(lists) == 1 and not wanted.is_in(document) else [document]


def _of_objects(items: list[Any]) -> Rows:
    broken = {
        at: f"not JSON: {item.args[0]}" if isinstance(item, ValueError) else "not a row: expected a JSON object"
        for at, item in enumerate(items)
        if not isinstance(item, dict)
    }
    objects: list[dict[str, Any]] = [{} if at in broken else item for at, item in enumerate(items)]
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    names = zip(column_names(keys), keys, strict=True)
    limits.at_most(limits.CELLS, len(keys) * len(items), "too many cells", f"in {len(keys):,} mostly empty columns")
    return Rows(len(items), {n: from_values([each.get(key) for each in objects]) for n, key in names if n}, broken)
