"""Records that have one `sample_id`."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.recipes.verdicts import Verdicts
from pipeline.store.runs import Whole
from pipeline.store.tables import as_arrow, distinct, numbers


def settle_duplicates(
    policy: str, ids: pa.ChunkedArray, units: pa.DictionaryArray, turns: Whole, verdicts: Verdicts
) -> pa.ChunkedArray:
    """Only kept records compete. One record keeps each id, and the others get `#2`, `#3` and so on after it.

    `turns` orders the units of that dictionary, from first to last.
    """
    values, codes = distinct(ids)
    if len(values) == len(ids):
        return ids
    repeated = np.bincount(codes)[codes] > 1
    rows = np.flatnonzero(repeated)
    rows = rows[np.lexsort((turns[numbers(units.indices)[rows]], codes[rows]))]
    starts = np.flatnonzero(np.diff(codes[rows], prepend=-1))
    sizes, kept, at = np.diff(starts, append=len(rows)), verdicts.are("kept")[rows], np.arange(len(rows))
    name = np.repeat(np.arange(len(starts)), sizes)
    rivals = np.bincount(name, kept).astype(np.int64)
    ends = [starts.copy(), starts.copy()]  # The first and the last rival. Of two assignments, the later stays.
    ends[0][name[kept][::-1]], ends[1][name[kept]] = at[kept][::-1], at[kept]
    owner = ends[policy == "last"]
    text = values.take(codes[rows])
    number = as_arrow(at - starts[name] + 1 + (at < owner[name])).cast(pa.string())
    renamed = pc.if_else(at == owner[name], text, pc.binary_join_element_wise(text, number, "#"))
    losing = kept & (rivals[name] > 1) & ((at != owner[name]) | (policy == "fail"))
    first, last = (units.take(rows[each[name]]).cast(pa.string()) for each in ends)
    places = pc.if_else(pc.equal(first, last), first, pc.binary_join_element_wise(first, last, ", "))
    outcome = "each needs its own" if policy == "fail" else f"the {policy} is kept"
    words = ["repeated id: ", as_arrow(rivals[name]).cast(pa.string()), " records in ", places, " have the id '", text]
    reasons = pc.binary_join_element_wise(*words, f"', and {outcome}", "")
    verdicts.reject(rows[losing], "failed" if policy == "fail" else "excluded", reasons.filter(losing))
    return pc.replace_with_mask(ids, repeated, renamed.take(np.argsort(rows)))
