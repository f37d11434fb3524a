"""Applies `filter` to record metadata."""

from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.config.filters import Condition, Filter, typed

_COMPARE = {
    "=": "equal",
    "==": "equal",
    "!=": "not_equal",
    "<": "less",
    "<=": "less_equal",
    ">": "greater",
    ">=": "greater_equal",
}


def passes(conditions: Filter, metadata: pa.Table, failed: pa.ChunkedArray) -> pa.ChunkedArray:
    """As in pandas, a missing value meets only `not in`. But what a failed record lacks is unknown, not
    missing: it passes unless what is known of it rules it out, so that a filter can't hide a failure."""

    def meets(condition: Condition) -> pa.ChunkedArray:
        column = metadata[condition.column]
        values = typed(condition, column.type)
        if condition.operator in _COMPARE:
            result = pc.call_function(_COMPARE[condition.operator], [column, values[0]]).fill_null(False)
        else:
            result = pc.not_equal(pc.is_in(column.cast(values.type), values), condition.operator == "not in")
        return pc.or_(result, pc.and_(failed, column.is_null()))

    return reduce(pc.or_, (reduce(pc.and_, map(meets, each)) for each in conditions))


def describe(conditions: Filter) -> str:
    return " or ".join(" and ".join(map(str, each)) for each in conditions)
