"""Formats keep different numbers of digits. A second group key, of rounded values, joins a row to its copies."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pipeline.recipes.table.numbers import Floats
from pipeline.recipes.tabular.formats import ending_of

_JSON_DECIMALS = 10  # As pandas writes it.
_FEWER_DIGITS = 15  # As R, SQLite and spreadsheets write them.
_WIDE_BITS = 34  # About ten digits, so that a change in the fifteenth hardly ever shows.
_HALF_MS = 0.0005  # Some formats round a time to the millisecond.
_SEEN = 16  # Of each block. Nearly all values of a column that was not rounded show it.


def precision(values: Floats, has_fraction: NDArray[np.bool_]) -> dict[str, bool]:
    """Whether these have more decimals, and more digits, than those formats keep."""
    first = values[(start := has_fraction.argmax()) : start + _SEEN**2][has_fraction[start : start + _SEEN**2]]
    first = first[:_SEEN].tolist()
    return {
        "decimals": any(round(value, _JSON_DECIMALS) != value for value in first),
        "digits": any(float(f"{value:.{_FEWER_DIGITS}g}") != value for value in first),
    }


def rounding(files: Mapping[str, Any], column: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """From a column's tally in each file: how to round it, where only some of them may have."""
    endings = set(map(ending_of, files))
    seen = {
        file: [any(each.get(sign) for each in tally["ways"].values()) for sign in ("decimals", "digits")]
        for file, tally in files.items()
        if any(each.get("fractions") for each in tally["ways"].values())
    }
    has_float32 = len({"float32" in tally for tally in files.values()}) > 1
    may_differ = len({"json" in each for each in endings}) > 1 or {".xlsx"} < endings
    if not (has_float32 or (values.get("fractions") and (may_differ or len(set(map(tuple, seen.values()))) > 1))):
        return {}
    to = "seconds" if column["kind"] == "date" else "stored" if has_float32 else "bits" if column["wide"] else "float32"
    is_cut = any("json" in ending_of(file) and not decimals for file, (decimals, _) in seen.items())
    return {"rounded": to} | ({"decimals": _JSON_DECIMALS} if is_cut else {})


def rounded(values: Floats, column: Mapping[str, Any]) -> Floats:
    if column["rounded"] == "seconds":
        return np.floor(values + _HALF_MS)
    if column["rounded"] == "stored":  # Some file holds float32, whose decimals are not those of its original.
        values = values.astype(np.float32).astype(np.float64)
    values = values.round(column["decimals"]) if "decimals" in column else values
    if column["rounded"] != "bits":
        return values.astype(np.float32).astype(np.float64)
    fractions, exponents = np.frexp(values)
    return np.asarray(np.ldexp(np.rint(np.ldexp(fractions, _WIDE_BITS)), exponents - _WIDE_BITS))
