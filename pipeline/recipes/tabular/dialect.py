"""How a delimited file is written: its header, its separator and its quotes."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, Literal

from pipeline.recipes.tabular.rows import HEADER_WITHIN, Wanted, check_columns, column_names, filled, likeliest_header

_SAMPLE = 1 << 15
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Shape:
    dialect: dict[str, Any]
    names: list[str]
    width: int
    """The cells that most rows have. It is more than the names where lines end with a separator."""


def _cells(line: str, separator: str) -> list[str]:
    return [
        cell.strip().strip("'") for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    ]


def _heads_rows(lines: list[str], at: int, separator: str) -> bool:
    """A cell's text may have the wanted word too: on a line of its own, or between other separators."""
    if sum(line.count('"') for line in lines[:at]) % 2:
        return False
    header, *rows = filter(filled, csv.reader(lines[at:], delimiter=separator, skipinitialspace=True))
    width = max(len(header) - (not header[-1]), 2)
    return 2 * sum(len(row) >= width for row in rows) > len(rows)


def find_shape(lines: list[str], wanted: Wanted) -> tuple[Shape, int]:
    """Also the number of lines up to the header's end."""
    check_columns(max(map(lines[0].partition('"')[0].count, _SEPARATORS)))  # Before it is split in every way.
    tables = {each: [_cells(line, each) for line in lines[:HEADER_WITHIN]] for each in _SEPARATORS}
    named = {each: wanted.headers(rows) for each, rows in tables.items()}
    if (first := min(chain(*named.values()), default=None)) is None:
        raise wanted.lacking(likeliest_header(tables.values()))
    found = {
        each: at
        for each, places in named.items()
        for at in islice((at for at in places if at == first or _heads_rows(lines, at, each)), 1)
    }
    separator = max(found, key=lambda each: (filled(cells := tables[each][found[each]]), len(cells)))
    start = found[separator]
    while start and lines[start - 1].count('"') % 2 and lines[start].count('"') % 2 and start - found[separator] > -5:
        start -= 1  # A name above it has a line break.
    # In a plain list, commas belong to the items.
    separator = separator if len(tables[separator][found[separator]]) > 1 else _NO_SEPARATOR
    dialect = _dialect("".join(lines[start:])[:_SAMPLE].rpartition("\n")[0], separator)
    reader = csv.reader(lines[start:], **dialect)
    names, end = column_names(next(reader)), start + reader.line_num
    rows = [row for row in reader if filled(row)]
    width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(names)
    while not names[-1] and 2 * sum(bool(filled(row[len(names) - 1 : len(names)])) for row in rows) <= len(rows):
        names.pop()
    return Shape(dialect, names, max(width, len(names))), end


def _dialect(sample: str, separator: str) -> dict[str, Any]:
    """The usual one, unless the sample doesn't fit it."""
    usual = {"delimiter": separator, "quotechar": '"', "escapechar": None, "skipinitialspace": True}
    fits = _is_strict(sample.split("\n"), usual, "unexpected end")
    if (not fits and '\\"' in sample) or ("'" in sample and '"' not in sample):
        import clevercsv  # Slow to import.

        if guess := clevercsv.Detector().detect(sample.replace("\0", ""), delimiters=[separator]):
            escape = "\\" if guess.escapechar == "\\" and not fits else None
            return usual | {"quotechar": "'" if guess.quotechar == "'" and fits else '"', "escapechar": escape}
    return usual if fits or separator != "\t" else usual | {"quotechar": "\x1e"}  # Many TSV files quote nothing.


def _is_strict(lines: list[str], dialect: dict[str, Any], forgiven: str | None = None) -> bool:
    """Whether each quote is closed at the end of a cell, spaces aside."""
    padding = re.compile(f"{dialect['quotechar']} +(?={re.escape(dialect['delimiter'])}|$)")
    try:
        list(csv.reader([padding.sub(dialect["quotechar"], line) for line in lines], strict=True, **dialect))
    except csv.Error as error:
        return forgiven is not None and forgiven in str(error)
    return True


def judge_quote(
    lines: list[str], row: list[str], shape: Shape, dialect: dict[str, Any]
) -> Literal["cell", "stray", "open", "unclear"]:
    """Whether the quote that made one row of these lines holds a cell, or is a stray one between whole rows."""
    separator, is_closed = dialect["delimiter"], _is_strict(lines, dialect)
    lines = [line for line in lines if line != "\n"]
    widths = (line.count(separator) + 1 for line in lines)
    if (separator == "," and len(shape.names) <= 3) or set(widths) != {shape.width} - {1}:
        return "cell" if is_closed else "open"
    apart = [line.rstrip("\n").split(separator) for line in lines]
    is_mark = (dialect["quotechar"],) * 2 in zip(apart[0], apart[-1], strict=True)  # A ditto, or a word of its own.
    if is_mark or not is_closed or len(row) not in (len(shape.names), shape.width):
        return "stray"
    if "".join(lines).count(dialect["quotechar"]) > 2:  # Its writer quotes other cells, or doubles quotes.
        return "cell"
    first, *others = ([bool(re.fullmatch(r"[-+\d.,]+", cell.strip())) for cell in cells] for cells in apart)
    return "unclear" if first in others else "cell"  # Rows would have their numbers in the same columns.
