"""Finds a version's records again in the next, and those of them that changed split."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build.context import Build
from pipeline.build.groups import in_both, once_each
from pipeline.build.placing import TRAIN, Places
from pipeline.errors import StoreError, count, listing
from pipeline.recipes.verdicts import STATUSES
from pipeline.store.records import KEY, METADATA, Columns, record_reader
from pipeline.store.runs import Whole
from pipeline.store.tables import (
    Selector,
    as_arrow,
    between_equal_ends,
    codes_in,
    distinct,
    numbers,
    or_else,
    read_table,
)
from pipeline.store.version import SPLITS, Version

_COMPARED = 1000  # Rows.
_SURE = 4  # Standard deviations.


class _Kept:
    """The kept records of a version."""

    def __init__(self, build: Build, version: Version) -> None:
        self.version, self._folder, self._held = version, build.folder, build.folder.checked(version.records)
        status, split = read_table(self._held.paths[0], ("status", "split")).columns
        self._rows = codes_in(status, STATUSES) == 0
        self.splits = codes_in(split, SPLITS)[self._rows]

    def column(self, name: str) -> pa.ChunkedArray:
        column = read_table(self._held.paths[0], [name])[0]
        return column if self._rows.all() else column.filter(self._rows)

    def ids(self, rows: Whole) -> list[str]:
        return list(self._some(["sample_id"], rows)[0].to_pylist())

    def _some(self, names: list[str], rows: Whole) -> pa.Table:
        return Selector(self._held.paths[0]).read(names, np.flatnonzero(self._rows)[rows])

    def stored(self, names: list[str], rows: Whole | None = None) -> pa.Table:
        """Columns of the record files."""
        places = ["chunk", "position"]
        chunk, position = map(self.column, places) if rows is None else self._some(places, rows).columns
        used, place = distinct(chunk)
        chunks = self._folder.table(self.version.chunks).take(used)
        return record_reader(self._folder, chunks, place, numbers(position))(names)


def _are_related(*sides: pa.ChunkedArray) -> bool:
    """Whether two columns agree clearly more often than unrelated rows do: in their values, or in what rounding and
    a new unit leave alone, which is whether each number rises or falls."""
    ways = [np.split(distinct(pa.chunked_array([each.cast(pa.string()).combine_chunks() for each in sides]))[1], 2)]
    if all(pa.types.is_floating(each.type) or pa.types.is_integer(each.type) for each in sides):
        ways.append([np.sign(np.diff(numbers(pc.rank(each, tiebreaker="dense")).astype(np.int64))) for each in sides])
    for old, new in ways:
        differing, *unrelated = (np.count_nonzero(old != np.roll(new, by)) for by in (0, 1, len(new) // 2))
        if differing < (by_chance := min(unrelated)) - _SURE * by_chance**0.5:  # Sorted neighbours agree anyway.
            return True
    return False


def _keep_their_numbers(old: _Kept, new: _Kept, rows: Whole) -> bool:
    """Whether these new rows are related, in some column, to the old ones of their numbers."""
    place = or_else(pc.index_in(old.column("sample_id"), pa.array(new.ids(rows))), -1)
    paired, find = np.flatnonzero(place >= 0), Columns(new.version.metadata).find
    names = dict(zip(old.version.metadata, new.version.metadata, strict=False))  # They may have been renamed.
    names |= {name: found for name in old.version.metadata if (found := find(name))}
    earlier = old.stored([METADATA + name for name in old.version.metadata], paired)
    later = new.stored([METADATA + name for name in new.version.metadata], rows[place[paired]])
    return any(_are_related(earlier[METADATA + name], later[METADATA + today]) for name, today in names.items())


def _splits_before(old: _Kept, new: _Kept, before: pa.ChunkedArray, after: pa.ChunkedArray) -> Places:
    """Of each new record, or -1. One that stays in train may be -1 too: that spares a hash table of nearly all."""
    first, second = between_equal_ends(before, after)
    before, after, earlier = before[first], after[second], old.splits[first]
    result: Places = np.empty_like(new.splits)
    result[: second.start], result[second.stop :] = old.splits[: first.start], old.splits[first.stop :]
    rows = (earlier != TRAIN) | numbers(pc.is_in(before, after.filter(new.splits[second] != TRAIN).combine_chunks()))
    places = or_else(pc.index_in(after, before.filter(rows).combine_chunks(), skip_nulls=True), -1)
    result[second] = np.append(earlier[rows], np.int8(-1)).take(places)
    return result


def _by_values(old: _Kept, new: _Kept, key: str) -> Places:
    """Row numbers pass to other rows, so they tell a record only where an edit has given it a new key."""
    keys = [side.stored([key])[0].cast(pa.uint64()) for side in (old, new)]
    was = _splits_before(old, new, *keys)
    middles = zip(keys, between_equal_ends(*keys), strict=True)
    before, after = (once_each(or_else(column[rows], 0).copy()) for column, rows in middles)
    if len(shared := in_both(before, after)) == min(len(before), len(after)):
        return was
    ids = []
    for side, column, values in zip((old, new), keys, (before, after), strict=True):
        own = as_arrow(np.delete(values, np.searchsorted(values, shared)))
        ids.append(pc.if_else(pc.is_in(column, own), side.column("sample_id"), None))
    by_number = _splits_before(old, new, *ids)
    if not len(moved := np.flatnonzero((by_number >= 0) & (by_number != new.splits))):
        return np.maximum(was, by_number)
    rows = np.flatnonzero(numbers(ids[1].is_valid()))
    if 2 * len(rows) >= len(was):  # So many were more likely edited than replaced, if the others are in their places.
        rows = np.arange(len(was))
    start = max(int(np.searchsorted(rows, moved[len(moved) // 2])) - _COMPARED // 2, 0)
    return np.maximum(was, by_number) if _keep_their_numbers(old, new, rows[start : start + _COMPARED]) else was


def moved_records(build: Build, previous: Version, version: Version) -> list[str]:
    try:
        old, new = _Kept(build, previous), _Kept(build, version)
        if build.recipe.duplicates == "impossible" and previous.recipe == version.recipe:  # Such ids are row numbers.
            was = _by_values(old, new, KEY + build.recipe.keys[0])
        else:
            was = _splits_before(old, new, old.column("sample_id"), new.column("sample_id"))
        if (was < 0).all() and (old.splits != TRAIN).any():  # As when a wider `source` renames every record.
            was = _splits_before(old, new, old.column("group"), new.column("group"))
            is_known = pc.any(pc.is_in(new.column("sample_id"), old.column("sample_id")[:1000].combine_chunks()))
            if (was < 0).all() and previous.options != version.options and not is_known.as_py():
                return ["Splits can't be compared: under the new options, no record is known again."]
        moved = np.flatnonzero((was >= 0) & (was != new.splits))
        named = zip(new.ids(moved[:3]), moved[:3], strict=True)
    except StoreError as error:
        return [f"Splits can't be compared: {error}"]
    first = [f"{name} ({SPLITS[was[row]]} to {SPLITS[new.splits[row]]})" for name, row in named]
    return [f"{count(len(moved), 'record')} changed split: {listing(first, total=len(moved))}."] if first else []
