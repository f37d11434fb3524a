"""The table in an xlsx file, as its sheet shows it."""

import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from xml.etree.ElementTree import ParseError

from pipeline.errors import listing, suggest
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.rows import (
    BLOCK_ROWS,
    Rows,
    Wanted,
    column_names,
    filled,
    from_values,
    likeliest_header,
    of_values,
)
from pipeline.recipes.tabular.sheet_xml import Formula, check_extent, find_formulas

_Grid = dict[int, list[Any]]
"""The rows below the header that hold anything, by their place in the sheet."""


def read_workbook(path: str, wanted: Wanted) -> Iterator[Rows]:
    from python_calamine import CalamineError

    try:
        check_extent(path)
        sheet, cells, header = _find_table(path, wanted)
        formulas = find_formulas(path, sheet.name)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, ParseError) as error:
        raise Failed(f"damaged file: {error}") from error
    names, (top, left) = column_names(cells[header]), sheet.start
    grid = {at: row for at, row in enumerate(cells, top) if at > top + header and filled(row)}
    named = {at for at, name in enumerate(names, left) if name}
    formulas = [each for each in formulas if each.row > top + header and each.column in named]
    needed = {at for at in named if wanted.is_in([names[at - left]])}  # Others may be filled down over empty rows.
    unseen = {
        each.row: [""] * len(names)
        for each in formulas
        if each.column in needed and not (each.is_calculated or each.row in grid)
    }
    grid = dict(sorted((grid | unseen).items())) if unseen else grid
    formulas = [each for each in formulas if each.row in grid]
    sums = _sums(formulas, grid, left)
    lacking = defaultdict[int, list[Formula]](list)
    for each in (each for each in formulas if not each.is_calculated):
        grid[each.row][each.column - left] = ""
        lacking[each.row].append(each)
    for (first, column), (last, _) in sheet.merged_cell_ranges or ():
        if first in grid and column in named:
            _fill_down(grid, range(first, min(last + 1, top + len(cells))), column - left)
    places = list(grid)
    for start in range(0, len(places) or 1, BLOCK_ROWS):
        own = places[start : start + BLOCK_ROWS]
        block, uncalculated = [grid[at] for at in own], defaultdict[str, dict[int, str]](dict)
        for place, at in enumerate(own):
            for each in lacking.get(at, ()):
                uncalculated[names[each.column - left]][place] = each.cell
        columns = {name: [_value(row[at]) for row in block] for at, name in enumerate(names) if name}
        margin = None if names[0] else from_values([row[0] for row in block])
        totals = tuple(place for place, at in enumerate(own) if at in sums)
        yield of_values(len(block), columns, margin=margin, totals=totals, uncalculated=uncalculated)


def _find_table(path: str, wanted: Wanted) -> tuple[Any, list[list[Any]], int]:
    """The sheet, its cells and the place of the header among them."""
    from python_calamine import CalamineWorkbook

    with open(path, "rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
        if wanted.sheet and wanted.sheet not in book.sheet_names:
            raise Failed(f"no such sheet: {wanted.sheet!r}. {suggest(wanted.sheet, book.sheet_names)}")
        chosen = (name for name in book.sheet_names if wanted.sheet in (None, name))
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=True) for name in chosen}
    cells = {name: sheet.to_python() for name, sheet in sheets.items()}
    found = {name: at for name, rows in cells.items() for at in wanted.headers(rows)[:1]}
    if not found:
        raise wanted.lacking(likeliest_header(cells.values()))
    if len(found) > 1:
        raise Failed(f"several sheets: {listing(list(found))} each hold a table. Choose one with `options.sheet`")
    ((name, header),) = found.items()
    return sheets[name], cells[name], header


def _sums(formulas: list[Formula], grid: _Grid, left: int) -> set[int]:
    """The rows that add up others, and have no number of their own."""
    computed = {(each.row, each.column) for each in formulas}
    return {
        row
        for row in {each.row for each in formulas if each.sums_its_column}
        if all((row, at) in computed or isinstance(cell, str) for at, cell in enumerate(grid[row], left))
    }


def _fill_down(grid: _Grid, rows: range, column: int) -> None:
    """A merged cell's value stands for each of its rows. Across columns it is a heading, and no value of theirs."""
    for at in filter(grid.__contains__, rows):
        grid[at][column] = grid[rows[0]][column]


def _value(cell: Any) -> Any:
    return None if cell == "" else cell.total_seconds() if isinstance(cell, timedelta) else cell
