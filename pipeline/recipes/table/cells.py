"""One column of one block, and each way to read it."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.decoding import composed
from pipeline.recipes.table.dates import MONTHS, SHORT, WEEKDAYS, parse_dates
from pipeline.recipes.table.numbers import ACCOUNTANTS_ZERO, Floats, floats, needs_point, parse_numbers, plain_numbers
from pipeline.recipes.table.options import TableOptions
from pipeline.recipes.tabular.rows import Rows
from pipeline.store.tables import all_composed, as_arrow, distinct, numbers
from pipeline.threads import once

Coded = tuple[pa.Array, NDArray[np.int32]]
"""Values, and each row's place among them."""

READINGS = {"number": (".", ","), "date": ("dmy", "mdy"), "boolean": ("boolean",)}
"""The ways in which each kind of column may be written."""

_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?")
_NO_NUMBER = pa.array(
    [*_ERRORS, *"-.\u2013\u2014", "--", "na", "n/a", "nan", "nat", "null", "none", "nil", "<na>", "\\n"]
)
"""Missing, in a column that is not text."""
_NO_WORD = f"(?i)^(?:[^a-z]|inf|u|{MONTHS}|{WEEKDAYS})"
"""How each number and date starts."""


class Cells:
    def __init__(
        self, column: pa.Array, missing: Sequence[str], year_first: bool = False, typed: pa.Array | None = None
    ) -> None:
        self._column, self._missing, self._year_first, self._typed = column, missing, year_first, typed
        self.is_text, self.is_float32 = column.type == pa.string(), column.type == pa.float32()

    @once
    def text(self) -> pa.Array:
        """Trimmed, with accents composed, and null where missing."""
        if pa.types.is_floating(self._column.type):
            return as_text(self.read("."))
        if not self.is_text:
            return self._without_missing(self._column.cast(pa.string()))
        values, codes = self.texts
        return self._column if values.equals(self._written[0]) else values.take(as_arrow(codes))

    @once
    def _written(self) -> Coded:
        return distinct(self._column if self.is_text else self.text)

    @once
    def texts(self) -> Coded:
        """`text`, for work that need see each value only once. Tidying may have made some alike."""
        return self._without_missing(self._written[0]), self._written[1]

    def _without_missing(self, text: pa.Array) -> pa.Array:
        text = all_composed(pc.utf8_trim_whitespace(text))
        if b"\xc2\xa0" in bytes(text.buffers()[2] or b""):
            text = pc.replace_substring(text, "\u00a0", " ")
        absent = pc.is_in(text, pa.array(["", *map(composed, self._missing)]))
        return pc.if_else(absent, None, text) if absent.true_count else text

    @once
    def plain(self) -> Floats | None:
        """The values, where every cell is missing or a plain number with a decimal point."""
        values = plain_numbers(self._column) if self.is_text else floats(self._column)
        if values is None and plain_numbers(self._without_gaps(self._without_missing(self._column[:100]))) is not None:
            values = plain_numbers(self._without_gaps(self._without_missing(self._column)))
        return None if values is None else self._without_sentinels(values)

    @staticmethod
    def _without_gaps(text: pa.Array) -> pa.Array:
        return pc.if_else(pc.is_in(pc.ascii_lower(text), _NO_NUMBER), None, text)

    def _without_sentinels(self, values: Floats) -> Floats:
        kind = np.dtype(f"f{self._column.type.byte_width if pa.types.is_floating(self._column.type) else 8}").type
        for written in self._missing:
            with suppress(ValueError), np.errstate(over="ignore"):  # A float32 column holds -999.9 as -999.90002.
                values = np.where(values == kind(float(written)), np.nan, values)
        return values

    @once
    def distinct(self) -> Coded:
        """`texts`, if the column is not text."""
        return self._without_gaps(self.texts[0]), self.texts[1]

    @once
    def _likely(self) -> NDArray[np.bool_]:
        """Which of those may be a number or a date. The full patterns are slow, even to compile."""
        found = numbers(pc.match_substring_regex(self.distinct[0], _NO_WORD).fill_null(False))
        if found.any():
            found = found & numbers(
                pc.match_substring_regex(self.distinct[0], rf"\pN|{ACCOUNTANTS_ZERO}|(?i)^.?inf").fill_null(False)
            )
        return found

    @once
    def filled(self) -> NDArray[np.bool_]:
        """Which cells should parse, if the column is not text."""
        if self.plain is not None:
            return ~np.isnan(self.plain)
        values, codes = self.distinct
        return numbers(values.is_valid()).take(codes)

    def read(self, way: str) -> Floats:
        if self.plain is not None:
            if way == "." or (way == "," and not (self.is_text and self.has_point)):
                return self.plain
            if way == "boolean":
                return np.where(np.isin(self.plain, (0, 1)), self.plain, np.nan)
            if way != ",":
                return np.full(len(self.plain), np.nan)
        values, codes = self.distinct
        if way == "boolean":
            return (floats(pc.index_in(pc.ascii_lower(values), pa.array(["false", "true", "0", "1"]))) % 2).take(codes)
        if not (likely := self._likely).any():
            return np.full(len(codes), np.nan)
        result, values = np.full(len(values), np.nan), values.filter(likely)
        is_number = way in READINGS["number"]
        result[likely] = parse_numbers(values, way) if is_number else parse_dates(values, way, self._year_first)
        result = self._without_sentinels(result).take(codes)
        if self._typed is None or not is_number:
            return result
        return np.where(np.isnan(typed := floats(self._typed)), result, self._without_sentinels(typed))

    def read_year_first(self) -> Floats | None:
        """Of dates that may have a year of two digits first, and are not read so."""
        values, codes = self.distinct
        if self._year_first or not pc.match_substring_regex(values, SHORT).true_count:
            return None
        return parse_dates(values, "dmy", year_first=True).take(codes)

    @once
    def has_point(self) -> bool:
        return b"." in bytes(self._column.buffers()[2] or b"")

    def shows_point(self) -> bool:
        return self.is_text and self.has_point and (needs_point(self._column[:100]) or needs_point(self._column))

    def has_leading_zeros(self) -> bool:
        if not self.is_text:
            return False
        offsets = np.frombuffer(self._column.buffers()[1], np.int32, len(self._column) + 1, 4 * self._column.offset)
        firsts = np.frombuffer(self._column.buffers()[2] or b"", np.uint8)[offsets[:-1][np.diff(offsets) > 1]]
        if not ((firsts == ord("0")) | (firsts <= ord(" "))).any():
            return False
        return bool(pc.match_substring_regex(self._column, r"^\s*0\d+\s*$").true_count)


def cells_of(rows: Rows, options: TableOptions) -> dict[str, Cells]:
    year_first = options.date_order == "ymd"
    return {
        name: Cells(column, options.missing_values, year_first, rows.typed.get(name))
        for name, column in rows.columns.items()
    }


def as_text(values: Floats) -> pa.Array:
    """One spelling for each number, so that 1 and 1.0 are one category."""
    unique, codes = np.unique(values, return_inverse=True)
    texts = [None if v != v else f"{v + 0:.0f}" if v.is_integer() else repr(v) for v in unique.tolist()]
    return pa.array(texts, pa.string()).take(as_arrow(codes))
