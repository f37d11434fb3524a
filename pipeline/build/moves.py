"""Finds a version's records again in the next, and those of them that changed split."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build.context import Build
from pipeline.build.groups import in_both, once_each
from pipeline.build.placing import TRAIN, Places
from pipeline.errors import StoreError, count, listing
from pipeline.recipes.verdicts import STATUSES
from pipeline.store.records import METADATA, Columns, record_reader
from pipeline.store.runs import Whole
from pipeline.store.tables import Selector, as_arrow, codes_in, distinct, numbers, or_else, read_table
from pipeline.store.version import SPLITS, Version

_REGROUPED = 3  # Times that the mean size of a group has grown or shrunk.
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

    def metadata(self, names: list[str], rows: Whole) -> list[pa.ChunkedArray]:
        chunk, position = self._some(["chunk", "position"], rows).columns
        used, place = distinct(chunk)
        chunks = self._folder.table(self.version.chunks).take(used)
        read = record_reader(self._folder, chunks, place.astype(np.int64), numbers(position))
        return list(read([METADATA + name for name in names]).columns)


def _keep_their_numbers(old: _Kept, new: _Kept, start: int) -> bool:
    """Whether rows of one number, from this one on, agree in some column clearly more often than unrelated ones do."""
    rows = np.arange(start, min(start + _COMPARED, len(new.splits)))
    place = or_else(pc.index_in(old.column("sample_id"), pa.array(new.ids(rows))), -1)
    find, paired = Columns(new.version.metadata).find, np.flatnonzero(place >= 0)
    names = {name: found for name in old.version.metadata if (found := find(name))}
    if not (names and len(paired)):
        return False
    sides = old.metadata(list(names), paired), new.metadata(list(names.values()), rows[place[paired]])
    for pair in zip(*sides, strict=True):
        texts = pa.chunked_array([each.cast(pa.string()).combine_chunks() for each in pair])
        before, after = np.split(distinct(texts)[1], 2)
        differing, by_chance = (np.count_nonzero(before != np.roll(after, by)) for by in (0, len(after) // 2))
        if differing < by_chance - _SURE * by_chance**0.5:
            return True
    return False


def _splits_before(old: _Kept, new: _Kept, before: pa.ChunkedArray, after: pa.ChunkedArray) -> Places:
    """Of each new record, or -1. One that stays in train may be -1 too: that spares a hash table of nearly all."""
    rows = (old.splits != TRAIN) | numbers(pc.is_in(before, after.filter(new.splits != TRAIN).combine_chunks()))
    places = or_else(pc.index_in(after, before.filter(rows).combine_chunks(), skip_nulls=True), -1)
    return np.append(old.splits[rows], np.int8(-1)).take(places)


def _by_group(old: _Kept, new: _Kept) -> Places:
    """Row numbers pass to other rows, so they tell a record only where many groups were joined or parted, or where most
    gave way to new ones because a column was edited."""
    groups = old.column("group"), new.column("group")
    before, after = (once_each(numbers(each).copy()) for each in groups)
    sizes = len(old.splits) * len(after), len(new.splits) * len(before)  # As their mean sizes, without dividing by 0.
    if max(sizes) > _REGROUPED * min(sizes):
        return _splits_before(old, new, old.column("sample_id"), new.column("sample_id"))
    was = _splits_before(old, new, *groups)
    if 2 * len(shared := in_both(before, after)) > min(len(before), len(after)):
        return was
    ids = []
    for side, group, values in zip((old, new), groups, (before, after), strict=True):
        own = as_arrow(np.delete(values, np.searchsorted(values, shared)))
        ids.append(pc.if_else(pc.is_in(group, own), side.column("sample_id"), None))
    by_number = _splits_before(old, new, *ids)
    moved = np.flatnonzero((by_number >= 0) & (by_number != new.splits))
    is_misled = len(moved) and not _keep_their_numbers(old, new, int(moved[0]))
    return was if is_misled else np.maximum(was, by_number)


def moved_records(build: Build, previous: Version, version: Version) -> list[str]:
    try:
        old, new = _Kept(build, previous), _Kept(build, version)
        if build.recipe.duplicates == "impossible":  # Such ids are row numbers.
            was = _by_group(old, new)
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
