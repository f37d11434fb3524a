"""Applies `filter` to record metadata."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.build.context import Build
from pipeline.config.filters import Condition, Filter, check_filter, typed
from pipeline.errors import ConfigError
from pipeline.store.tables import numbers

Mask = NDArray[np.bool_]

_COMPARE = {
    "=": "equal",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def passes(build: Build, chunk: pa.ChunkedArray, position: pa.ChunkedArray, failed: Mask) -> Mask:
    """As in pandas, a missing value meets only `not in`. But what a failed record lacks is unknown, not
    missing: it passes unless what is known of it rules it out, so that a filter can't hide a failure."""
    conditions = build.config.filter
    if not build.fields:
        return np.ones(len(failed), bool)
    try:
        check_filter(conditions, build.metadata)
    except ValueError as error:
        raise ConfigError(f"datasets.{build.name}.filter: {error}") from None
    metadata = build.read_metadata([condition.column for each in conditions for condition in each], chunk, position)

    def meets(condition: Condition) -> Mask:
        column = metadata[condition.column]
        values = typed(condition, column.type)
        if condition.operator in _COMPARE:
            result = pc.call_function(_COMPARE[condition.operator], [column, values[0]]).fill_null(False)
        else:
            result = pc.not_equal(pc.is_in(column.cast(values.type), values), condition.operator == "not in")
        met: Mask = numbers(result) | (failed & numbers(column.is_null()))
        return met

    return reduce(np.logical_or, (reduce(np.logical_and, map(meets, each)) for each in conditions))


def describe(conditions: Filter) -> str:
    return " or ".join(" and ".join(map(str, each)) for each in conditions)
