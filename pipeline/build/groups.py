"""Joins related records into groups, and places each group in a split."""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.build.records import hash_keys
from pipeline.build.runs import Whole
from pipeline.store.tables import distinct, numbers
from pipeline.store.version import SPLITS

Hashes = NDArray[np.uint64]
Places = NDArray[np.int8]
"""Positions in `SPLITS`."""


def join(keys: Sequence[pa.ChunkedArray], ids: pa.ChunkedArray) -> tuple[Whole, Hashes]:
    """Each record's group, and each group's value. Records that share any key are joined, transitively.

    The value is the group's smallest key of the first kind that it has, or else its one record's id.
    """
    group = _components(keys, len(ids))
    size = int(group.max(initial=-1)) + 1
    values, settled = np.full(size, np.iinfo(np.uint64).max, np.uint64), np.zeros(size, bool)
    for column in keys:
        rows = np.flatnonzero(numbers(column.is_valid()) & ~settled[group])
        np.minimum.at(values, group[rows], numbers(column.take(rows)))
        settled[group[rows]] = True
    rows = np.flatnonzero(~settled[group])
    values[group[rows]] = numbers(hash_keys("id", ids.take(rows).to_pylist()))
    return group, values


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


def seeded(values: Hashes, seed: int) -> NDArray[np.float64]:
    """A number from 0 to below 1 for each value: SplitMix64's mixer, keyed by the seed."""
    mixed = values ^ np.uint64(int.from_bytes(hashlib.sha256(str(seed).encode()).digest()[:8]))
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray(((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53)


def place_by_hash(values: Hashes, shares: Mapping[str, float], seed: int) -> Places:
    """Val and test take opposite ends of the range, so changing one's share never moves the other."""
    draw = seeded(values, seed)
    places = np.zeros(len(values), np.int8)
    places[draw < shares.get("val", 0)] = SPLITS.index("val")
    places[draw >= 1 - shares.get("test", 0)] = SPLITS.index("test")
    return places


def fill_empty(places: Places, samples: Whole, values: Hashes, names: Sequence[str]) -> list[str]:
    """Gives each empty split the smallest group with samples that another can spare. Returns those splits."""
    filled = []
    for name in names:
        held = np.bincount(places[samples > 0], minlength=len(SPLITS))
        if not held[SPLITS.index(name)] and len(spare := np.flatnonzero((samples > 0) & (held[places] > 1))):
            places[spare[np.lexsort((values[spare], samples[spare]))[0]]] = SPLITS.index(name)
            filled.append(name)
    return filled
