"""CSV and its relatives.

Arrow parses a block in which every line is one whole row, as nearly all are. Python's `csv`, which is
slower but forgiving, takes the other blocks.
"""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pipeline.recipes import limits
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.dialect import Shape, find_shape, judge_quote
from pipeline.recipes.tabular.rows import (
    BLOCK_BYTES,
    HEADER_WITHIN,
    NoColumn,
    Rows,
    Wanted,
    filled,
    lines_of,
    next_line,
)
from pipeline.store.tables import numbers

_USUAL_WIDTH, _MOST_BLOCKS = 200, 6

csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))


def read_delimited(text: TextIO, wanted: Wanted) -> Iterator[Rows]:
    lines = list(islice(lines_of(text), 2 * HEADER_WITHIN))
    if not "".join(lines).strip():
        raise Failed("empty file: it has no header")
    try:
        shape, line = find_shape(lines, wanted)
        # Each column of a block costs some calls, so a wide table's blocks are larger.
        size = BLOCK_BYTES * min(max(shape.width // _USUAL_WIDTH, 1), 1 if wanted.only_start else _MOST_BLOCKS)
        block = "".join(lines[line:]) + text.read(size) + next_line(text)
        while True:
            rows, used = _parse_quickly(block, shape) or _parse(block, lines_of(text), shape, line)
            yield rows
            line += used
            if not (block := text.read(size) + next_line(text)):
                return
    except NoColumn:
        if "\0" in "".join(lines):
            raise Failed("not a table: it holds binary data. Unpack it, or give it its format's ending") from None
        raise
    except csv.Error as error:
        raise Failed(f"not a table: {error}") from error


def _is_spaced(block: str, dialect: dict[str, Any]) -> bool:
    """Whether spaces come before some opening quote. Arrow would take that quote for text."""
    quote, separator = dialect["quotechar"], re.escape(dialect["delimiter"])
    return (
        quote in block
        and f" {quote}" in block
        and bool(re.search(f"(?m)(?:^|{separator}) +{quote}(?:(?!{quote})|{quote}(?= *(?:{separator}|$)))", block))
    )


def _parse_quickly(block: str, shape: Shape) -> tuple[Rows, int] | None:
    separator, quote = shape.dialect["delimiter"], shape.dialect["quotechar"]
    if _is_spaced(block, shape.dialect):
        return None
    # A quote that is still open swallows the last, extra row, and so shows in the count.
    data = block.encode() + ("\n" * (not block.endswith("\n")) + separator * (shape.width - 1) + "\n").encode()
    names = list(map(str, range(shape.width)))
    with suppress(pa.ArrowInvalid):
        table = pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
            pa.csv.ParseOptions(
                delimiter=separator,
                quote_char=quote,
                escape_char=shape.dialect["escapechar"] or False,
                ignore_empty_lines=False,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        lines = int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) - 1
        columns = [column.chunk(0)[:-1] for column in table.combine_chunks().columns]
        if len(table) - 1 == lines and all(_blank(column).all() for column in columns[len(shape.names) :]):
            return _rows(columns, shape, {}), lines
    return None


def _parse(block: str, rest: Iterable[str], shape: Shape, line: int) -> tuple[Rows, int]:
    """Reads on where the block ends within a row."""
    lines, size, held = re.findall(r".*\n|.+", block), len(shape.names), list[str]()

    def feed() -> Iterator[str]:
        for each in chain(lines, rest, [""]):  # A quote that is open at the end takes in that last line.
            held.append(each)
            yield each

    dialect: dict[str, Any]
    dialect, separator = (
        shape.dialect | {"skipinitialspace": _is_spaced(block, shape.dialect)},
        shape.dialect["delimiter"],
    )
    reader, rows, broken = csv.reader(feed(), **dialect), list[list[str]](), {}
    doubts, has_long_cells = list[str](), False
    while reader.line_num < len(lines):
        held.clear()
        found = [next(reader)]
        if len(held) > 1:  # A stray quote would turn all rows up to the next one into a single cell.
            first, verdict = line + reader.line_num - len(held) + 1, judge_quote(held, found[0], shape, dialect)
            if verdict == "open":
                raise Failed(f"stray quote: one is opened on line {first} and not closed at the end of a cell")
            if verdict == "stray":
                found = [each.rstrip("\n").split(separator) for each in held]
            elif verdict == "unclear":
                doubts.append(f"lines {first} to {first + len(held) - 1} may be one row or {len(held)}")
            else:
                has_long_cells = True
        for row in found:
            whole = len(row) >= shape.width or (len(row) >= size and row[size - 1].strip())
            if filled(row[size:]) or (not whole and filled(row)):
                cells = len(row) - (shape.width - size)
                broken[len(rows)] = (
                    f"wrong cell count: line {line + reader.line_num} has {cells}, and the header {size}"
                )
            rows.append(row[:size] if whole and len(rows) not in broken else [""] * size)
    if doubts and not has_long_cells:
        raise Failed(f"stray quote: {doubts[0]}. Remove it, or save the file as JSON Lines or Parquet")
    columns = [pa.array(column, pa.string()) for column in (zip(*rows, strict=True) if rows else [()] * size)]
    return _rows(columns, shape, broken), reader.line_num


def _blank(column: pa.Array) -> Any:
    return numbers(pc.binary_length(pc.ascii_trim_whitespace(column))) == 0


def _rows(columns: list[pa.Array], shape: Shape, broken: dict[int, str]) -> Rows:
    empty = np.setdiff1d(np.flatnonzero(_blank(columns[0])), list(broken)).astype(np.int64)
    for column in columns[1:]:
        empty = empty[_blank(column.take(empty))] if len(empty) else empty
    named = [(name, column) for name, column in zip(shape.names, columns, strict=False) if name]
    if len(named) > 1:  # Files that were joined end to end repeat their header.
        again = np.flatnonzero(numbers(pc.equal(named[-1][1], named[-1][0])))
        for name, column in named[:-1]:
            again = again[numbers(pc.equal(pc.utf8_trim(column.take(again), " \ufeff"), name))] if len(again) else again
        empty = np.union1d(empty, again)
    keep = np.ones(len(columns[0]), bool)
    keep[empty] = False
    broken = {row - int(np.searchsorted(empty, row)): reason for row, reason in broken.items()}
    kept = {name: column.filter(keep) if len(empty) else column for name, column in named}
    margin = None if shape.names[0] else columns[0].filter(keep)
    return Rows(int(keep.sum()), kept, broken, separator=shape.dialect["delimiter"], margin=margin)
