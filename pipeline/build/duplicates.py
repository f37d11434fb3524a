"""Records that have one `sample_id`."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import listing
from pipeline.recipes.verdicts import Verdicts
from pipeline.store.tables import distinct


def settle_duplicates(policy: str, ids: pa.ChunkedArray, units: pa.Array, verdicts: Verdicts) -> pa.ChunkedArray:
    """Only kept records compete. One record keeps each id, and the others get `#2`, `#3` and so on after it."""
    if policy == "impossible":
        return ids
    values, codes = distinct(ids)
    if len(values) == len(ids):
        return ids
    repeated = np.bincount(codes)[codes] > 1
    rows, kept = np.flatnonzero(repeated), verdicts.are("kept")
    unit_of, holders = dict(zip(rows.tolist(), units.take(rows).to_pylist(), strict=True)), defaultdict(list)
    for row, name in zip(unit_of, ids.take(rows).to_pylist(), strict=True):
        holders[name].append(row)
    renamed, reasons = dict[int, str](), dict[int, str]()
    for name, copies in holders.items():
        rivals = [row for row in copies if kept[row]]
        owner = rivals[-1 if policy == "last" else 0] if rivals else copies[0]
        others = (row for row in copies if row != owner)
        renamed |= {owner: name, **{row: f"{name}#{number}" for number, row in enumerate(others, 2)}}
        if len(rivals) > 1:
            places = listing(list(dict.fromkeys(unit_of[row] for row in rivals)), 3)
            outcome = "each needs its own" if policy == "fail" else f"the {policy} is kept"
            reason = f"repeated id: {len(rivals):,} records in {places} have the id {name!r}, and {outcome}"
            reasons |= {row: reason for row in rivals if policy == "fail" or row != owner}
    verdicts.reject(np.array(list(reasons), int), "failed" if policy == "fail" else "excluded", list(reasons.values()))
    return pc.replace_with_mask(ids, repeated, pa.array([renamed[row] for row in unit_of]))
