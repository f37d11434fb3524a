"""What a workbook's XML says that its reader does not: how far its sheets reach, and which cells are formulas."""

import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from functools import partial, reduce
from itertools import chain
from typing import NamedTuple
from xml.etree import ElementTree

from pipeline.recipes import limits
from pipeline.recipes.tabular.rows import BLOCK_BYTES

_DECLARED = re.compile(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"')
_PLACE, _NEXT = rb' r="([A-Z]{1,3})(\d{1,9})"', rb"\s*<(?:\w+:)?"
_FILLED = re.compile(rb"%s[^<>]*>%s(?:v|is|f)\b" % (_PLACE, _NEXT))
_FORMULA = re.compile(
    rb"%s([^<>]*)>%sf\b[^<>]*?(?:/>|>([^<]*)</[^<>]*>)(?:%sv(?: [^<>/]*)?>([^<]*))?" % (_PLACE, _NEXT, _NEXT)
)
"""Its column, row, further attributes, code and result."""
_SUM = re.compile(rb"(?i)=?(?:SUM\(|SUBTOTAL\(\d+, ?)\$?([A-Z]+)\$?\d+:\$?\1\$?\d+\)")
_TABLE_SUM = re.compile(rb"=?(?:SUM\(|SUBTOTAL\(1\d\d,)\w*\[(?![#@])(?:'.|[^'[\]])+\]\)")


class Formula(NamedTuple):
    cell: str
    row: int
    column: int
    """Both from 0."""
    is_calculated: bool
    sums_its_column: bool


def check_extent(path: str) -> None:
    """A sheet is held with all its empty cells, so one stray value far below can take any amount of memory."""
    if not zipfile.is_zipfile(path):
        return
    with limits.open_archive(path, limits.DOCUMENT_BYTES) as archive:
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            with archive.open(name) as sheet:
                # The declared extent also counts cells that are only formatted.
                if _cells_up_to(_DECLARED.findall(start := sheet.read(4096))) > limits.CELLS:
                    parts = chain([start], iter(partial(sheet.read, BLOCK_BYTES), b""))
                    cells = _cells_up_to(place for part in parts for place in _FILLED.findall(part))
                    limits.at_most(limits.CELLS, cells, "too many cells", "up to the last values", "Delete stray ones")


def _cells_up_to(places: Iterable[tuple[bytes, bytes]]) -> int:
    width = height = 0
    for letters, row in places:
        width, height = max(width, _number(letters)), max(height, int(row))
    return width * height


def _number(letters: bytes) -> int:
    return reduce(lambda sum, each: 26 * sum + each - 64, letters, 0)


def find_formulas(path: str, sheet: str) -> list[Formula]:
    """Libraries calculate none. They ask the next program to, and leave each result empty or 0."""
    if not zipfile.is_zipfile(path):
        return []
    with zipfile.ZipFile(path) as archive:
        try:
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            text = archive.read(_member(archive, book, sheet))
        except KeyError:
            return []
    found = _FORMULA.findall(text) if b"<f" in text or b":f" in text else []
    is_asked = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    results = {letters for letters, _, kind, _, result in found if result not in (b"", b"0") or b'"b"' in kind}
    times = Counter((letters, code) for letters, _, _, code, _ in found)  # A table's sum in each row is a value.
    return [
        Formula(
            (letters + row).decode(),
            int(row) - 1,
            _number(letters) - 1,
            bool(result or b'"str"' in attributes) and (letters in results or not is_asked),
            _sums(letters, code) or (times[letters, code] == 1 and bool(_TABLE_SUM.fullmatch(code))),
        )
        for letters, row, attributes, code, result in found
    ]


def _sums(column: bytes, code: bytes) -> bool:
    return bool((total := _SUM.fullmatch(code)) and total[1].upper() == column)


def _member(archive: zipfile.ZipFile, book: ElementTree.Element, sheet: str) -> str:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    entry = {each.get("name"): each for each in book.iterfind("{*}sheets/{*}sheet")}[sheet]
    link = {name.rpartition("}")[2]: value for name, value in entry.items()}["id"]
    target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
    return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")
