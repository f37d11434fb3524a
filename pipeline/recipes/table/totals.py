"""The line at the foot of a spreadsheet that sums up the others."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.recipes.tabular.rows import Rows, filled

_TOTAL = r"(?i)^\s*(grand |sub)?(totals?|sum):?\s*$"
_MOST_NOTES = 5


def without_totals(rows: Rows) -> Rows:
    """Empties that line, and any notes of one cell below it, which must not shape the schema either."""
    for first in (rows.margin, *list(rows.columns.values())[:1]):
        if first is None or first.type != pa.string():
            continue
        foot = pc.match_substring_regex(first[-_MOST_NOTES - 1 :], _TOTAL).to_pylist()
        if True not in foot or pc.match_substring_regex(first, _TOTAL).true_count > 1:
            continue
        at = rows.size - len(foot) + foot.index(True)
        below = zip(*(each[at + 1 :].to_pylist() for each in rows.columns.values() if each is not first), strict=True)
        if not any(filled(cell for cell in row if cell is not None) for row in below):
            emptied = {
                name: pa.concat_arrays([each[:at], pa.nulls(rows.size - at, each.type)])
                for name, each in rows.columns.items()
            }
            return replace(rows, columns=emptied, totals=(*rows.totals, at))
    return rows
