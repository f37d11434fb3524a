"""Codes that lost their spelling: pandas and Parquet make numbers of `1.0` and `00501`, dates, and booleans."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.recipes.table.cells import READINGS, Cells, as_text
from pipeline.recipes.table.numbers import Floats

_WRITTEN = 12  # Characters. Nobody writes a code with more that happens to be a float32.


def _numbers(texts: Sequence[str]) -> Floats:
    point, comma = map(Cells(pa.array(texts, pa.string()), ()).read, READINGS["number"])
    return np.where(np.isnan(point), comma, point)


def _dates(texts: Sequence[str], order: str | None) -> Floats:
    """In the order that the texts themselves show, or else that one. Without either, only those that are clear."""
    cells = Cells(pa.array(texts, pa.string()), (), order == "ymd")
    read = {way: cells.read(way) for way in READINGS["date"]}
    either = np.fmax(read["dmy"], read["mdy"])
    whole = [way for way, values in read.items() if np.array_equal(np.isnan(values), np.isnan(either))]
    if (way := whole[0] if len(whole) == 1 else order) in whole:
        return read[str(way)]
    return np.where(np.fmin(read["dmy"], read["mdy"]) == either, either, np.nan)


def _matched(old: Sequence[str], before: Floats, new: Sequence[str], after: Floats) -> dict[str, str]:
    """Only where one old text has the value. float64 would merge larger ones."""
    times = Counter(before.tolist())
    known = {value: text for value, text in zip(before.tolist(), old, strict=True) if abs(value) < 2**53}
    found = zip(after.tolist(), new, strict=True)
    return {known[value]: text for value, text in found if value in known and times[value] == 1}


def same_numbers(old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    """A new text counts only where it is how a typed number is written: the version 3.10 is not 3.1."""
    after = _numbers(new)
    is_plain = [text.removesuffix(".0") == typed for text, typed in zip(new, as_text(after).to_pylist(), strict=True)]
    if not any(is_plain):
        return {}
    before, after = _numbers(old), np.where(is_plain, after, np.nan)
    with np.errstate(over="ignore"):  # A float32 column holds 1.1 as 1.100000023841858.
        short = [np.where(each % 1, each.astype(np.float32), np.nan) for each in (before, after)]
    widened = [
        np.where((own == each) & np.array([len(text) > _WRITTEN for text in texts], bool), own, np.nan)
        for own, each, texts in zip(short, (before, after), (old, new), strict=True)
    ]
    found = _matched(old, widened[0], new, short[1]) | _matched(old, short[0], new, widened[1])
    return found | _matched(old, before, new, after)


def same_booleans(old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
    """A typed one is written in lower case."""
    known = {word: [text for text in old if text.lower() == word] for word in {"true", "false"}.intersection(new)}
    return {texts[0]: word for word, texts in known.items() if len(texts) == 1}


def same_times(old: Sequence[str]) -> dict[str, str]:
    """Of day, where a fraction of zeros has gone."""
    found = (re.fullmatch(r"(\d\d:\d\d:\d\d)\.0+", text) for text in old)
    return {each[0]: each[1] for each in found if each}


def same_dates(old: Sequence[str], new: Sequence[str], order: str | None) -> dict[str, str]:
    return _matched(old, _dates(old, order), new, _dates(new, order))
