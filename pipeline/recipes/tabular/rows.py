"""A block of a file's rows, and how its header is found."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TextIO

import pyarrow as pa

from pipeline.decoding import composed
from pipeline.errors import suggest
from pipeline.recipes import limits
from pipeline.recipes.protocol import Failed
from pipeline.store.records import Columns, fold

BLOCK_ROWS, BLOCK_BYTES = 1 << 16, 8 << 20
HEADER_WITHIN = 100
"""Rows."""

INDEX = "index"
"""What pandas calls an index without a name, in files that also say which column is the index."""

_UNNAMED = re.compile(r"Unnamed: \d+|__index_level_\d+__")  # What pandas calls its index.


@dataclass(frozen=True)
class Wanted:
    """A file needs one of these columns. That also tells its header from the titles above. Without any, any will do."""

    columns: Sequence[str]
    sheet: str | None = None
    only_start: bool = False
    """Whether only the first block will be read, which may then be small."""
    sparse: bool = False
    """Whether objects in Parquet lose their null members. It gives each object the members of all the others."""

    def is_in(self, names: Iterable[Any]) -> bool:
        if not self.columns:
            return bool(filled(names))
        wanted, texts = set(map(fold, self.columns)), list(map(str, names))
        if len(wanted) == 1 and min(wanted) not in fold(" ".join(texts)):  # One call rules out most rows of data.
            return False
        return not wanted.isdisjoint(map(fold, texts))

    def headers(self, rows: Sequence[Sequence[Any]]) -> list[int]:
        """The rows that may be it, likeliest first. A title may well have the wanted word too, but is shorter."""
        found = [at for at, row in enumerate(rows[:HEADER_WITHIN]) if self.is_in(row)]
        return sorted(found, key=lambda at: -_extent(rows[at]))

    def lacking(self, names: Iterable[Any]) -> "NoColumn":
        names = [text for name in names if (text := str(name).strip()[:80])]
        wanted = " or ".join(map(repr, self.columns))
        return NoColumn(f"no such column: it has no column {wanted}. {suggest(''.join(self.columns[:1]), names)}")


class NoColumn(Failed):
    """The file can be read, and is not what was asked for."""


@dataclass(frozen=True)
class Rows:
    """Titles, the header and empty rows are no rows."""

    size: int
    columns: dict[str, pa.Array]
    """The named ones. Each holds text or numbers; nested values are JSON."""
    broken: dict[int, str] = field(default_factory=dict)
    """The reason for each row that is not one, by its place here."""
    first: int = 1
    """The number of the first row, within its file."""
    separator: str = ","
    margin: pa.Array | None = None
    """The first column, where it has no name."""
    totals: tuple[int, ...] = ()
    """The places of rows that sum up others."""
    uncalculated: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    """By column and place, the address of each formula that has no result, and so is empty."""
    typed: Mapping[str, pa.Array] = field(default_factory=dict)
    """Of a column that is text only for some cells' sake, the others' numbers. No decimal mark applies to those."""
    of_folders: tuple[str, ...] = ()
    """The columns that come from the file's place."""

    def get(self, name: str) -> pa.Array | None:
        """Raises Failed for a column whose values the file lacks."""
        found = Columns(self.columns).find(name) or ""
        for cell in self.uncalculated.get(found, {}).values():
            raise Failed(without_result(cell))
        return self.columns.get(found)

    def text(self, name: str) -> pa.Array:
        column = self.get(name)
        if column is None:
            return pa.nulls(self.size, pa.string())
        text = column.cast(pa.string())
        if pa.types.is_floating(column.type):  # Arrow gives the fewest digits, but writes 1.2345678901e+10 and nan.
            return pa.array(map(_as_text, text.cast(pa.float64()).to_pylist()), pa.string())
        return text


def without_result(cell: str) -> str:
    return f"formulas without results: the program that wrote {cell} calculated none. Recalculate and save the file"


def likeliest_header(tables: Iterable[Sequence[Sequence[Any]]]) -> Sequence[Any]:
    """Where no row has a wanted name: the first of the longest, among the first few."""
    return max((row for rows in tables for row in rows[:10] if filled(row)), key=_extent, default=[])


def _extent(cells: Sequence[Any]) -> int:
    return max(at for at, cell in enumerate(cells) if str(cell).strip())


def filled(cells: Iterable[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def check_columns(number: int) -> None:
    limits.at_most(limits.COLUMNS, number, "too many columns", "of them")


def next_line(text: TextIO) -> str:
    line = text.readline(limits.ROW_CHARACTERS + 1)
    limits.at_most(limits.ROW_CHARACTERS, len(line), "row too long", "characters or more")
    return line


def lines_of(text: TextIO) -> Iterator[str]:
    return iter(partial(next_line, text), "")


def column_names(header: Iterable[Any]) -> list[str]:
    """Empty for a column that has none."""
    names = [
        "" if _UNNAMED.fullmatch(name) else name for name in (" ".join(composed(str(cell)).split()) for cell in header)
    ]
    check_columns(len(names))
    for name, times in Counter(filter(None, names)).most_common(1):
        if times > 1:
            raise Failed(f"repeated column: {times} columns are named {name!r}. Rename or remove one")
    return names


def of_values(size: int, columns: Mapping[str, Sequence[Any]], **rest: Any) -> Rows:
    """Takes columns of Python's values."""
    arrays = {name: from_values(values) for name, values in columns.items()}
    typed = {
        name: pa.array([value if type(value) is float else None for value in values], pa.float64())
        for name, values in columns.items()
        if arrays[name].type == pa.string() and float in map(type, values)
    }
    return Rows(size, arrays, typed=typed, **rest)


def from_values(values: Sequence[Any]) -> pa.Array:
    """Python's values: as numbers where all are, and otherwise as the text that a CSV file would hold."""
    kinds = set(map(type, values)) - {type(None)}
    if float in kinds and str in kinds and "" in values:  # The others may all be numbers.
        return from_values([None if value == "" else value for value in values])
    if kinds and kinds <= {int, float} and all(abs(value) < 2**53 for value in values if type(value) is int):
        return pa.array(values, pa.float64() if float in kinds else pa.int64())
    try:
        return pa.array(values if kinds <= {str} else list(map(_as_text, values)), pa.string())
    except UnicodeEncodeError:  # JSON can hold half of an emoji.
        return pa.array(
            [v and v.encode("utf-16", "surrogatepass").decode("utf-16", "replace") for v in map(_as_text, values)],
            pa.string(),
        )


def _as_text(value: Any) -> str | None:
    if value is None or value != value:  # NaN is how pandas leaves a cell empty.
        return None
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 2**53 else repr(value)
    if isinstance(value, list | dict | bool):
        return json.dumps(value, ensure_ascii=False, default=str)
    return str(value)
