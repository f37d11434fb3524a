"""Joins related records into groups."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from pipeline.store.hashing import Hashes, hash_keys, present
from pipeline.store.runs import Whole
from pipeline.store.tables import distinct, numbers


def join(keys: Sequence[pa.ChunkedArray], ids: pa.ChunkedArray) -> Hashes:
    """The value of each record's group. Records that share any key are joined, transitively.

    The value is the group's smallest key of the first kind that it has, or else its one record's id.
    """
    if len(keys) == 1:
        values, settled = present(keys[0])
    else:
        group = _components(keys, len(ids))
        values, settled = np.full(len(ids), np.iinfo(np.uint64).max, np.uint64), np.zeros(len(ids), bool)
        for hashes, valid in map(present, keys):
            rows = np.flatnonzero(valid & ~settled[group])
            np.minimum.at(values, group[rows], hashes[rows])
            settled[group[rows]] = True
        values, settled = values[group], settled[group]
    if len(rows := np.flatnonzero(~settled)):
        values = values.copy()
        values[rows] = present(hash_keys("id", ids.take(rows)))[0]
    return values


def _components(keys: Sequence[pa.ChunkedArray], size: int) -> Whole:
    from scipy.sparse import coo_array, csgraph  # Slow to import, and a build that changes nothing skips this.

    edges = [np.zeros((2, 0), np.int64)]
    for column in keys:
        rows = np.flatnonzero(numbers(column.is_valid()))
        values, codes = distinct(column.drop_null())
        holder = np.empty(len(values), np.int64)
        holder[codes] = rows
        edges.append(np.stack([rows, holder[codes]])[:, rows != holder[codes]])
    ends = np.concatenate(edges, axis=1)
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), shape=(size, size))
    return np.asarray(csgraph.connected_components(graph, directed=False)[1], np.int64)


def once_each(values: Hashes) -> Hashes:
    """Sorted. Several times as fast as `np.unique`, which hashes."""
    ordered = np.sort(values)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
