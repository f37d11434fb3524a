"""Codes that lost their spelling: pandas and Parquet make numbers of `1.0` and `00501`, and dates of text."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.recipes.table.cells import READINGS, Cells, as_text
from pipeline.recipes.table.numbers import Floats


def _values(texts: Sequence[str], ways: Sequence[str], year_first: bool) -> Floats:
    usual, other = map(Cells(pa.array(texts, pa.string()), (), year_first).read, ways)
    return np.where(np.isnan(usual), other, usual)


def _matched(old: Sequence[str], before: Floats, new: Sequence[str], after: Floats) -> dict[str, str]:
    """Only where one old text has the value. float64 would merge larger ones."""
    times = Counter(before.tolist())
    known = {value: text for value, text in zip(before.tolist(), old, strict=True) if abs(value) < 2**53}
    found = zip(after.tolist(), new, strict=True)
    return {known[value]: text for value, text in found if value in known and times[value] == 1}


def same_numbers(old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    """A new text counts only where it is how a typed number is written: the version 3.10 is not 3.1."""
    after = _values(new, READINGS["number"], False)
    is_plain = [text.removesuffix(".0") == typed for text, typed in zip(new, as_text(after).to_pylist(), strict=True)]
    if not any(is_plain):
        return {}
    return _matched(old, _values(old, READINGS["number"], False), new, np.where(is_plain, after, np.nan))


def same_dates(old: Sequence[str], new: Sequence[str], order: str) -> dict[str, str]:
    ways = READINGS["date"][:: -1 if order == "mdy" else 1]
    return _matched(old, _values(old, ways, order == "ymd"), new, _values(new, ways, order == "ymd"))
