"""Exports of one table gain and lose columns. A group key of those that all have joins a row to its copies."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.store.tables import as_arrow, distinct, numbers

_MOST_ALIKE = 10


def left_out(schema: Mapping[str, Any]) -> set[str]:
    """The features that some file lacks. Empty where the others are too few to tell a copy by."""
    features = {*schema["numeric"], *schema["categorical"]}
    lacked = features.intersection(schema.get("lacked", ()))
    return lacked if 2 * len(lacked) <= len(features) else set()


def where_telling(shared: pa.ChunkedArray, row: pa.ChunkedArray, unit: pa.ChunkedArray) -> pa.ChunkedArray:
    """`shared`, but null where one file has it for so many different rows that it is no sign of a copy."""
    rows = pa.table({"shared": shared, "row": row, "unit": as_arrow(distinct(unit)[1])})
    found = rows.group_by(["shared", "unit"]).aggregate([("row", "count_distinct")])
    vague = found["shared"].filter(numbers(found["row_count_distinct"]) > _MOST_ALIKE)
    return pc.if_else(pc.is_in(shared, vague.combine_chunks()), None, shared)
