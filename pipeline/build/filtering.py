"""Applies `filter` to record metadata."""

import re
from collections.abc import Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.build.context import Build
from pipeline.config.filters import Condition, Filter, check_filter, typed
from pipeline.errors import ConfigError, listing, shortened, suggest
from pipeline.store.tables import numbers, unpadded

Mask = NDArray[np.bool_]

_ORDERS = {"<": "less", "<=": "less_equal", ">": "greater", ">=": "greater_equal"}
_NUMBER = r"^-?\d+(\.\d+)?$"
_SUGGESTED = 10_000  # Records, among whose values the nearest is looked for.

FILTERED = "filter"
"""The reason in the ledger."""


def _compared(column: pa.ChunkedArray, operator: str, value: pa.Scalar) -> pa.ChunkedArray:
    """Numbers go by their value, also in a column of text, such as the months 01 to 12."""
    result = pc.call_function(_ORDERS[operator], [column, value])
    if column.type == pa.string() and re.match(_NUMBER, value.as_py(), re.ASCII):
        parsed = pc.if_else(pc.match_substring_regex(column, _NUMBER), column, None).cast(pa.float64())
        result = pc.coalesce(_compared(parsed, operator, value.cast(pa.float64())), result)
    return result


def passes(build: Build, chunk: pa.ChunkedArray, position: pa.ChunkedArray, failed: Mask) -> tuple[Mask, list[str]]:
    """As in pandas, a missing value meets only `not in`. But what a failed record lacks is unknown, not
    missing: it passes unless what is known of it rules it out, so that a filter can't hide a failure.

    Also tells of each text that the filter names and no record has."""
    conditions = build.config.filter
    if not build.fields:
        return np.ones(len(failed), bool), []
    try:
        check_filter(conditions, build.metadata)
    except ValueError as error:
        raise ConfigError(f"datasets.{build.name}.filter: {error}") from None
    metadata = build.read_metadata([condition.column for each in conditions for condition in each], chunk, position)
    notes = dict[str, None]()

    def meets(condition: Condition) -> Mask:
        column = metadata[condition.column]
        values = typed(condition, column.type)
        if condition.operator in _ORDERS:
            result = _compared(column, condition.operator, values[0]).fill_null(False)
        else:
            cells = unpadded(column)
            if condition.operator in ("in", "not in"):
                found = pc.is_in(cells.cast(values.type), unpadded(values))
            else:
                found = pc.equal(cells, unpadded(values)[0])
            result = pc.not_equal(found, condition.operator in ("not in", "!=")).fill_null(False)
            if column.type == pa.string():
                notes.update(dict.fromkeys(_absent(condition.column, column, values, cells.filter(found))))
        met: Mask = numbers(result) | (failed & numbers(column.is_null()))
        return met

    return reduce(np.logical_or, (reduce(np.logical_and, map(meets, each)) for each in conditions)), list(notes)


def _absent(name: str, column: pa.ChunkedArray, values: pa.Array, found: pa.Array) -> Iterator[str]:
    absent = values.filter(pc.invert(pc.is_in(unpadded(values), pc.unique(found)))).to_pylist()
    if absent := list(filter(None, absent)):  # `!= ""` is a usual guard.
        advice = suggest(absent[0], map(shortened, pc.unique(column[:_SUGGESTED]).drop_null().to_pylist()))
        yield f"No record has {listing(list(map(repr, absent)))} in {name}. {advice}"


def describe(conditions: Filter) -> str:
    return " or ".join(" and ".join(map(str, each)) for each in conditions)
