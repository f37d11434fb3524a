"""What differs between two versions."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.build.context import Build
from pipeline.build.records import key_columns
from pipeline.errors import ConfigError
from pipeline.recipes.verdicts import STATUSES
from pipeline.store.hashing import Hashes, hash_keys, mix
from pipeline.store.history import read_history
from pipeline.store.records import METADATA, Columns, fold, record_reader
from pipeline.store.runs import Whole
from pipeline.store.tables import as_arrow, between_equal_ends, codes_in, distinct, numbers, or_else, table_from
from pipeline.store.version import SPLITS, Version


def last_two(build: Build) -> tuple[str, str]:
    latest, known = build.folder.open().version, set(build.folder.versions())
    for entry in reversed(read_history(build.folder)):
        if entry["version"] in known - {latest}:
            return entry["version"], latest
    raise ConfigError(f"{build.name} has no earlier published version to compare {latest} with.")


class _Records(NamedTuple):
    ids: pa.ChunkedArray
    split: NDArray[np.int8]
    status: NDArray[np.int8]
    identity: Hashes | None
    """What tells a record across versions, where its id does not."""
    content: Hashes


def _hashed(name: str, column: pa.ChunkedArray) -> Hashes:
    if pa.types.is_floating(column.type):
        return mix(numbers(column.fill_null(np.nan)).view(np.uint64), name)
    return or_else(column if column.type == pa.uint64() else hash_keys(name, column), 0)


def _summed(table: pa.Table) -> pa.Table:
    total = np.zeros(len(table), np.uint64)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not pa.types.is_null(column.type):
            total += _hashed(fold(name), column)
    return table_from({"sum": total})


def _records(build: Build, version: Version, shared: list[str]) -> _Records:
    recipe, folder = build.recipe_of(version), build.folder
    ledger = folder.table(version.records, ("sample_id", "split", "status", "chunk", "position"))
    chunks, chunk, identity = folder.table(version.chunks), or_else(ledger["chunk"], -1), None
    if recipe.keeps_order:  # A unit is a whole file, so only a row's own values can show that it has changed.
        read = record_reader(folder, chunks, chunk, or_else(ledger["position"], 0), _summed)
        content = or_else(read([METADATA + name for name in shared])[0], 0) if shared else np.zeros(len(chunk), "u8")
        if recipe.duplicates == "impossible":  # Its id is a row number, which an insertion passes to another row.
            identity = or_else(read(key_columns(recipe, version.fields)[:1])[0], 0)
    else:
        content = np.append(_hashed("key", chunks["key"]), np.uint64(0))[chunk]
    return _Records(ledger[0], codes_in(ledger[1], SPLITS), codes_in(ledger[2], STATUSES), identity, content)


def _pair(old: Hashes, new: Hashes) -> Whole:
    """For each new value the place of an equal old one, or -1. Of several, the nth goes with the nth."""
    before, after = between_equal_ends(as_arrow(old), as_arrow(new))
    found = np.arange(len(new))
    found[after.stop :] += len(old) - len(new)
    found[after] = -1
    if before.start < before.stop:
        first, second = (
            np.argsort(side[own], kind="stable") + own.start for side, own in ((old, before), (new, after))
        )
        old, new = old[first], new[second]
        place = np.searchsorted(old, new) + np.arange(len(new)) - np.searchsorted(new, new)
        equal = (place < len(old)) & (old.take(place, mode="clip") == new)
        found[second[equal]] = first[place[equal]]
    return found


def _changes(before: _Records, after: _Records, by_values: bool, limit: int) -> dict[str, Any]:
    old, new = before.identity, after.identity
    if old is None or new is None:
        codes = distinct(pa.chunked_array([*before.ids.chunks, *after.ids.chunks], pa.string()))[1]
        old, new = np.split(codes.astype(np.uint64), [len(before.ids)])
    partner = _pair(mix(old, "identity") + before.content, mix(new, "identity") + after.content)
    left = np.ones(len(old), bool)
    left[partner[partner >= 0]] = False

    def pair_the_rest(old: Hashes, new: Hashes) -> None:
        single = partner < 0
        partner[single] = found = np.append(np.flatnonzero(left), -1)[_pair(old[left], new[single])]
        left[found[found >= 0]] = False

    if by_values and after.identity is not None:  # A row's key follows which columns are features, and of what kind.
        pair_the_rest(before.content, after.content)
    edited = partner < 0
    pair_the_rest(old, new)
    paired = partner >= 0
    was = {name: np.append(getattr(before, name), -1)[partner] for name in ("split", "status")}

    def some(rows: Any, name: Callable[[int], str]) -> dict[str, Any]:
        return _some(list(map(name, np.flatnonzero(rows)[:limit].tolist())), int(np.count_nonzero(rows)))

    splits = (*SPLITS, "")
    return {
        "added": some(~paired, lambda row: str(after.ids[row])),
        "removed": some(left, lambda row: str(before.ids[row])),
        "changed": some(paired & (edited | (was["status"] != after.status)), lambda row: str(after.ids[row])),
        "moved": some(
            paired & (was["split"] != after.split),
            lambda row: f"{after.ids[row]} ({splits[was['split'][row]]} to {splits[after.split[row]]})",
        ),
    }


def difference(build: Build, old: Version, new: Version, limit: int) -> dict[str, Any]:
    find = Columns(new.metadata).find
    shared = {name: found for name in old.metadata if (found := find(name))}
    before, after = (_records(build, v, list(names)) for v, names in ((old, shared), (new, shared.values())))
    fields = [
        {
            name: f"{f.dtype} {list(f.shape)}" + f" of {', '.join(f.columns)}" * bool(f.columns)
            for name, f in v.fields.items()
        }
        for v in (old, new)
    ]
    names = {**old.vocabularies, **new.vocabularies}
    vocabularies = {name: _ids(old.vocabularies.get(name, []), new.vocabularies.get(name, []), limit) for name in names}
    return {
        "dataset": build.name,
        "from": old.version,
        "to": new.version,
        "records": _changes(before, after, bool(_features(old) & _features(new)), limit),
        "options": _unequal(*({k: value for k, value in v.options.items() if value != []} for v in (old, new))),
        "fields": _unequal(*fields),
        "vocabularies": {
            name: each for name, each in vocabularies.items() if any(kind["count"] for kind in each.values())
        },
        "ranges": [name for name, each in new.ranges.items() if old.ranges.get(name, each) != each],
    }


def _features(version: Version) -> set[str]:
    return {fold(name) for field in version.fields.values() for name in field.columns}


def _unequal(old: dict[str, Any], new: dict[str, Any]) -> dict[str, list[Any]]:
    return {name: [old.get(name), new.get(name)] for name in old | new if old.get(name) != new.get(name)}


def _some(first: list[str], count: int) -> dict[str, Any]:
    return {"count": count, "first": first}


def _ids(old: list[Any], new: list[Any], limit: int) -> dict[str, Any]:
    before, after = ({value: number for number, value in enumerate(side)} for side in (old, new))
    found = {
        "added": [repr(value) for value in after if value not in before],
        "removed": [repr(value) for value in before if value not in after],
        "renumbered": [
            f"{value!r} ({before[value]} to {now})" for value, now in after.items() if before.get(value, now) != now
        ],
    }
    return {kind: _some(values[:limit], len(values)) for kind, values in found.items()}
