"""What differs between two versions."""

from typing import Any

import pandas as pd

from pipeline.build.context import Build
from pipeline.build.records import key_columns
from pipeline.errors import ConfigError
from pipeline.store.history import read_history
from pipeline.store.records import METADATA, record_reader
from pipeline.store.tables import or_else, plain
from pipeline.store.version import Version


def last_two(build: Build) -> tuple[str, str]:
    latest, known = build.folder.open().version, set(build.folder.versions())
    for entry in reversed(read_history(build.folder)):
        if entry["version"] in known - {latest}:
            return entry["version"], latest
    raise ConfigError(f"{build.name} has no earlier published version to compare {latest} with.")


def _records(build: Build, version: Version, shared: list[str]) -> pd.DataFrame:
    """`identity` tells a record across versions, and `content` whether it is the same."""
    recipe, folder = build.recipe_of(version), build.folder
    ledger, chunks = folder.table(version.records), folder.table(version.chunks)
    frame = plain(ledger.select(["sample_id", "split", "status"])).to_pandas().fillna("")
    frame["identity"] = frame["sample_id"]
    if recipe.keeps_order:  # A unit is a whole file, so only a row's own values can show that it has changed.
        columns = [*key_columns(recipe), *(METADATA + name for name in shared)]
        own = record_reader(folder, chunks, or_else(ledger["chunk"], -1), or_else(ledger["position"], 0))(columns)
        own = own.set_column(0, "key", own[0].cast("uint64").fill_null(0)).to_pandas()
        frame["content"] = pd.util.hash_pandas_object(own, index=False).to_numpy()
        if recipe.duplicates == "impossible":  # Its id is a row number, which an insertion passes to another row.
            frame["identity"] = own["key"]
    else:
        frame["content"] = chunks["key"].take(ledger["chunk"]).fill_null("").to_pandas()
    return frame


def _pair(old: pd.DataFrame, new: pd.DataFrame, on: list[str]) -> pd.DataFrame:
    sides = [side.assign(nth=side.groupby(on).cumcount(), row=side.index) for side in (old, new)]
    return sides[1].merge(sides[0], on=[*on, "nth"], suffixes=("", "_old"))


def difference(build: Build, old: Version, new: Version, limit: int) -> dict[str, Any]:
    shared = [name for name in old.metadata if name in new.metadata]
    before, after = (
        _records(build, version, shared).astype({"identity": object, "content": object}) for version in (old, new)
    )
    same = _pair(before, after, ["identity", "content"])
    edited = _pair(before.drop(same["row_old"]), after.drop(same["row"]), ["identity"])
    both = pd.concat([same.assign(edited=False), edited.assign(edited=True)]).sort_values("row")
    moved = both[both["split"] != both["split_old"]]
    found = {
        "added": after.drop(both["row"])["sample_id"],
        "removed": before.drop(both["row_old"])["sample_id"],
        "changed": both[both["edited"] | (both["status"] != both["status_old"])]["sample_id"],
        "moved": moved["sample_id"] + " (" + moved["split_old"] + " to " + moved["split"] + ")",
    }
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
        "records": {kind: _some(ids.head(limit).tolist(), len(ids)) for kind, ids in found.items()},
        "fields": {
            name: [side.get(name) for side in fields]
            for name in fields[0] | fields[1]
            if fields[0].get(name) != fields[1].get(name)
        },
        "vocabularies": {
            name: each for name, each in vocabularies.items() if any(kind["count"] for kind in each.values())
        },
        "ranges": [name for name, each in new.ranges.items() if old.ranges.get(name, each) != each],
    }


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
