"""Exports of one table gain and lose columns. A group key of those that all have joins a row to its copies."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.store.tables import as_arrow, or_else

_MOST_ALIKE = 10


def left_out(schema: Mapping[str, Any]) -> set[str]:
    """The features that some file lacks. Empty where the others are too few to tell a copy by."""
    features = {*schema["numeric"], *schema["categorical"]}
    lacked = features.intersection(schema.get("lacked", ()))
    return lacked if 2 * len(lacked) <= len(features) else set()


def where_telling(shared: pa.ChunkedArray, row: pa.ChunkedArray, layout: pa.ChunkedArray) -> pa.ChunkedArray:
    """`shared`, where files of different columns have it, and those of no layout for so many different rows that it is
    no sign of a copy. Null elsewhere."""
    values, layouts = or_else(shared, 0), or_else(layout, 0)
    rows = np.unique(or_else(row, 0) + layouts, return_index=True)[1]
    _, firsts, alike = np.unique(values[rows] + layouts[rows], return_index=True, return_counts=True)
    found = values[rows[firsts]]
    vague = found[alike > _MOST_ALIKE]
    found.sort()
    telling = found[1:][found[1:] == found[:-1]]
    is_telling = pc.and_not(pc.is_in(shared, as_arrow(telling)), pc.is_in(shared, as_arrow(vague)))
    return pc.if_else(is_telling, shared, None)
