"""The lines of a spreadsheet that sum up the others."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.recipes.tabular.rows import Rows, filled
from pipeline.store.tables import as_arrow

_TOTAL = r"(?i)^\s*(grand |sub)?(totals?|sum):?\s*$"
_MOST_NOTES = 5


def without_totals(rows: Rows) -> Rows:
    """Empties those lines, and any notes of one cell below the last, which must not shape the schema either."""
    if (foot := _foot(rows)) == rows.size and not rows.totals:
        return rows
    kept = np.arange(rows.size) < foot
    kept[list(rows.totals)] = False
    places = as_arrow(np.arange(rows.size), kept)
    return replace(
        rows,
        columns={name: each.take(places) for name, each in rows.columns.items()},
        typed={name: each.take(places) for name, each in rows.typed.items()},
        totals=rows.totals + (foot,) * (foot < rows.size),
        uncalculated={name: {at: own[at] for at in own if kept[at]} for name, own in rows.uncalculated.items()},
    )


def _foot(rows: Rows) -> int:
    """The place of a last line that calls itself a total, or else the end."""
    for first in (rows.margin, *list(rows.columns.values())[:1]):
        if first is None or first.type != pa.string():
            continue
        foot = pc.match_substring_regex(first[-_MOST_NOTES - 1 :], _TOTAL).to_pylist()
        if True not in foot or pc.match_substring_regex(first, _TOTAL).true_count > 1:
            continue
        at: int = rows.size - len(foot) + foot.index(True)
        below = zip(*(each[at + 1 :].to_pylist() for each in rows.columns.values() if each is not first), strict=True)
        if not any(filled(cell for cell in row if cell is not None) for row in below):
            return at
    return rows.size
