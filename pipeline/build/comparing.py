"""The checks that hold a build against the last published version."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build.context import Build
from pipeline.build.draft import draft
from pipeline.build.frozen import respellings
from pipeline.build.groups import in_both, once_each
from pipeline.build.observing import Observed, observe
from pipeline.build.placing import TRAIN, Places
from pipeline.build.step import Check, Verdict
from pipeline.errors import StoreError, count, listing
from pipeline.recipes.verdicts import STATUSES
from pipeline.store.records import Columns
from pipeline.store.runs import Whole
from pipeline.store.tables import Selector, as_arrow, codes_in, numbers, or_else, read_table
from pipeline.store.version import SPLITS, Version

_FIRST = Verdict(True, "There is no earlier version to compare with.")
_SAME = Verdict(True, "This is the published version.")
_REGROUPED = 3  # Times that the mean size of a group has grown or shrunk.
_CHANCE = 1.95  # Kolmogorov's: two samples of one distribution differ by more in one case of a thousand.


def _distance(old: Observed, new: Observed) -> float:
    """The largest difference in the share of values up to some value, or for texts also at one. 0 if it is chance."""
    if not len(old.values) or not len(new.values) or (old.values.dtype.kind == "U") != (new.values.dtype.kind == "U"):
        return float(len(old.values) + len(new.values) > 0)
    values, places = np.unique(np.concatenate([old.values, new.values]), return_inverse=True)
    before, after = (
        np.bincount(part, minlength=len(values)) / len(part) for part in np.split(places, [len(old.values)])
    )
    distance = float(max(np.abs(np.cumsum(after - before)).max(), np.abs(after - before).max()))
    return distance if distance > _CHANCE * (1 / old.samples + 1 / new.samples) ** 0.5 else 0


@Check
def drift(build: Build) -> Verdict:
    """No field of train has moved by more than `checks.max_drift` since the last published version."""
    if (previous := build.previous()) is None or previous.version == build.facts("fitted")["_version"]:
        return _SAME if previous else _FIRST
    try:
        old, new = (observe(build.folder, version, "train") for version in (previous, draft(build)))
    except StoreError as error:
        return Verdict(False, f"The versions can't be compared: {error}")
    limit, distances = build.config.checks.max_drift, {n: _distance(old[n], new[n]) for n in new if n in old}
    moved = sorted((name for name in distances if distances[name] > limit), key=lambda name: -distances[name])
    lines = [f"{name} ({'new' if name in new else 'gone'})" for name in sorted(old.keys() ^ new.keys())]
    if lines := lines + [f"{name} by {distances[name]:.2f}{_medians(old[name], new[name])}" for name in moved]:
        return Verdict(False, f"Since version {previous.version}, train has moved in {listing(lines, 8)}.")
    return Verdict(True, f"{count(len(distances), 'column')} of train agree with version {previous.version}.")


def _medians(*sides: Observed) -> str:
    if all(side.values.dtype.kind in "iuf" and np.isfinite(side.values).any() for side in sides):
        return f" (median {' to '.join(f'{np.nanmedian(side.values):.6g}' for side in sides)})"
    return ""


def _renumbered(build: Build, previous: Version, version: Version) -> list[str]:
    lines, known = [], Columns(previous.vocabularies)
    for name, new in version.vocabularies.items():
        old = previous.vocabularies.get(known.find(name) or name, [])
        pairs, alike = enumerate(zip(old, new, strict=False)), respellings(build, name, old, new)
        if changed := [at for at, (was, now) in pairs if str(alike.get(was, was)) != str(now)]:
            at = changed[0]
            lines.append(
                f"{count(len(changed), 'id')} of {name!r} changed: id {at} was {old[at]!r} and is {new[at]!r}."
            )
    lost = [name for name in previous.vocabularies if name in version.fields and name not in version.vocabularies]
    advice = f" `fitted_from: {previous.version}` keeps the ids that older checkpoints know."
    found = [f"{name!r} held ids of classes, and now holds plain values." for name in lost]
    return found + ([listing(lines, separator="\n") + advice] if lines else [])


class _Kept:
    """The kept records of a version."""

    def __init__(self, build: Build, version: Version) -> None:
        self._held = build.folder.checked(version.records)
        status, split = read_table(self._held.paths[0], ("status", "split")).columns
        self._rows = codes_in(status, STATUSES) == 0
        self.splits = codes_in(split, SPLITS)[self._rows]

    def column(self, name: str) -> pa.ChunkedArray:
        column = read_table(self._held.paths[0], [name])[0]
        return column if self._rows.all() else column.filter(self._rows)

    def ids(self, rows: Whole) -> list[str]:
        return list(Selector(self._held.paths[0]).read(["sample_id"], np.flatnonzero(self._rows)[rows])[0].to_pylist())


def _splits_before(old: _Kept, new: _Kept, before: pa.ChunkedArray, after: pa.ChunkedArray) -> Places:
    """Of each new record, or -1. One that stays in train may be -1 too: that spares a hash table of nearly all."""
    rows = (old.splits != TRAIN) | numbers(pc.is_in(before, after.filter(new.splits != TRAIN).combine_chunks()))
    places = or_else(pc.index_in(after, before.filter(rows).combine_chunks(), skip_nulls=True), -1)
    return np.append(old.splits[rows], np.int8(-1)).take(places)


def _by_group(old: _Kept, new: _Kept) -> Places:
    """Row numbers pass to other rows, so they tell a record only where most groups gave way to new ones, as when a
    column is edited, or where many were joined or parted."""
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
    return np.maximum(was, _splits_before(old, new, *ids))


def _moved(build: Build, previous: Version, version: Version) -> list[str]:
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


@Check
def stable(build: Build) -> Verdict:
    """Since the last published version, no id was renumbered and no record changed split."""
    if (previous := build.previous()) is None or previous.version == build.facts("fitted")["_version"]:
        return _SAME if previous else _FIRST
    version = draft(build)
    if lines := _renumbered(build, previous, version) + _moved(build, previous, version):
        return Verdict(False, "\n".join(lines))
    return Verdict(True, f"Ids and splits agree with version {previous.version}.")
