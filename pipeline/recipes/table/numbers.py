"""Text as numbers, under either decimal mark."""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.store.tables import numbers

Floats = NDArray[np.float64]
"""NaN where a cell does not parse."""

_CURRENCY = "(?:US)?[$€£¥₹]"
_DECORATION = rf"^([-+]?){_CURRENCY}\s*|\s?[$€£¥₹%]$"
ACCOUNTANTS_ZERO = rf"^{_CURRENCY}\s*-$|^-\s*{_CURRENCY}$"
_DURATION = r"^(?P<d>-?\d+) days \+?(?P<h>\d\d):(?P<m>\d\d):(?P<s>\d\d(?:\.\d+)?)$"  # As pandas writes it.
_GROUPING = "[ '\u2019]"


def _pattern(mark: str, other: str) -> str:
    groups = rf"[1-9]\d{{0,2}}(?:(?:\{other}|{_GROUPING})\d{{3}})+|[1-9]\d?(?:\{other}\d\d)+\{other}\d{{3}}"
    return rf"^[-+]?(?:(?:(?:\d+|{groups})(?:\{mark}\d*)?|\{mark}\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_POINTED = r"\.\d"


def floats(values: pa.Array) -> Floats:
    if pa.types.is_decimal(values.type):  # Arrow's own cast may round otherwise than its parser.
        values = values.cast(pa.string())
    values = values.cast(pa.float64(), safe=False)
    return numbers(values.fill_null(np.nan) if values.null_count else values)


def plain_numbers(text: pa.Array) -> Floats | None:
    """Most numeric columns hold nothing but what Arrow parses, twenty times as fast as a pattern."""
    with suppress(pa.ArrowInvalid):
        text[:100].cast(pa.float64())  # A failure costs far more than a success, for each cell.
        return floats(text)
    return None


def parse_numbers(text: pa.Array, mark: str) -> Floats:
    """Also with thousands separators, a currency sign, a percent sign or an accountant's brackets; or a duration."""
    bare = pc.replace_substring(pc.utf8_normalize(text, "NFKC"), "\u2212", "-")
    bare = pc.replace_substring_regex(bare, ACCOUNTANTS_ZERO, "0")
    bare = pc.replace_substring_regex(bare, rf"^(?:{_CURRENCY}\s*)?\((.*)\)$|^([^-]*)-$", r"-\1\2")
    scale = np.where(numbers(pc.ends_with(bare, "%").fill_null(False)), 100, 1)
    bare = pc.replace_substring_regex(bare, _DECORATION, r"\1")
    bare = pc.if_else(pc.match_substring_regex(bare, _PATTERNS[mark]), bare, None)
    bare = pc.replace_substring_regex(bare, rf"^\+|{_GROUPING}|\{',' if mark == '.' else '.'}", "")
    result: Floats = floats(pc.replace_substring(bare, mark, ".")) / scale
    return np.fmax(result, _seconds(text)) if pc.match_substring(text, " day").true_count else result


def _seconds(text: pa.Array) -> Floats:
    parts = pc.extract_regex(text, _DURATION).flatten()
    return np.asarray(sum(floats(part) * each for part, each in zip(parts, (86400, 3600, 60, 1), strict=True)))


def needs_point(text: pa.Array) -> bool:
    """Whether one of these plain numbers can't have its point as a thousands separator."""
    first = (cell.strip() for cell in text[:16].to_pylist() if cell and re.search(_POINTED, cell))
    if not all(re.match(_PATTERNS[","], cell) for cell in first):  # Arrow would compile the pattern for each column.
        return True
    text = pc.ascii_trim_whitespace(text.filter(pc.match_substring_regex(text, _POINTED)))
    return bool(pc.match_substring_regex(text, _PATTERNS[","]).false_count)
