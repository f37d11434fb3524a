"""Joins related records into groups."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from pipeline.store.hashing import Hashes, hash_keys, present
from pipeline.store.runs import Whole
from pipeline.store.tables import distinct, numbers


def join(keys: Sequence[pa.ChunkedArray], ids: Callable[[Whole], pa.ChunkedArray]) -> Hashes:
    """The value of each record's group. Records that share any key are joined, transitively.

    The value is the group's smallest key of the first kind that it has, or else its one record's id.
    """
    keys = [each for each in keys if each.null_count < len(each)] or keys[:1]
    if len(keys) == 1:
        values, settled = present(keys[0])
    else:
        group = _components(keys, size := len(keys[0]))
        values, settled = np.full(size, np.iinfo(np.uint64).max, np.uint64), np.zeros(size, bool)
        for hashes, valid in map(present, keys):
            rows = np.flatnonzero(valid & ~settled[group])
            np.minimum.at(values, group[rows], hashes[rows])
            settled[group[rows]] = True
        values, settled = values[group], settled[group]
    if len(rows := np.flatnonzero(~settled)):
        values = values.copy()
        values[rows] = present(hash_keys("id", ids(rows)))[0]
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
    """Sorts them in place. Several times as fast as `np.unique`, which hashes."""
    values.sort()
    return np.delete(values, repeats) if len(repeats := np.flatnonzero(values[1:] == values[:-1])) else values


def in_both(first: Hashes, second: Hashes) -> Hashes:
    """Of two results of `once_each`."""
    few, many = sorted((first, second), key=len)
    found: Hashes = few[many.take(np.searchsorted(many, few), mode="clip") == few]
    return found
