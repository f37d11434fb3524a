"""`catalog`: the source's units, each with a key that changes whenever its encoding could."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.build.context import Build
from pipeline.build.fingerprints import Fingerprint, fingerprint_all
from pipeline.build.step import Check, Output, TableStep, Verdict, facts_of
from pipeline.config.models import DEMO
from pipeline.demo import demo_source
from pipeline.errors import count, listing
from pipeline.recipes.protocol import Unit
from pipeline.recipes.source import File, Source
from pipeline.store.atomic import write_json
from pipeline.store.digests import digest
from pipeline.store.fields import fields_to_json

_FILE = pa.struct(
    [
        ("role", pa.string()),  # the name within the unit
        ("name", pa.string()),
        ("path", pa.binary()),
        ("size", pa.int64()),
        ("stamp", pa.string()),
        ("sha256", pa.string()),
    ]
)
_SCHEMA = pa.schema(
    [
        ("unit", pa.string()),
        ("key", pa.string()),
        ("bytes", pa.int64()),
        ("prefix", pa.string()),
        ("files", pa.list_(_FILE)),
        ("data", pa.string()),
        ("ids", pa.list_(pa.string())),
        ("error", pa.string()),
    ]
)


@dataclass(frozen=True)
class Entry:
    """A unit, and its files as the catalog found them."""

    key: str
    unit: Unit
    seen: dict[str, Fingerprint]

    @property
    def size(self) -> int:
        return sum(each.size for each in self.seen.values())


def entries(rows: pa.Table) -> Iterator[Entry]:
    for row in rows.to_pylist():
        files = {f["role"]: File(f["name"], os.fsdecode(f["path"]), f["sha256"]) for f in row["files"]}
        seen = {os.fsdecode(f["path"]): Fingerprint(f["size"], f["stamp"], f["sha256"]) for f in row["files"]}
        yield Entry(row["key"], Unit(row["unit"], files, row["prefix"], json.loads(row["data"]), row["ids"]), seen)


def _encoding(build: Build) -> str:
    options = build.config.options.model_dump(mode="json")
    return digest(build.config.recipe, build.recipe.revision, options, fields_to_json(build.fields))


def _open_source(build: Build) -> Source:
    patterns = build.config.source
    if patterns == (DEMO,):
        patterns = (str(demo_source(build.config.recipe, build.config.options, build.folder.work)),)
    return Source(patterns, build.project.path.parent, ignore=build.project.config.store)


def _compute(build: Build) -> Output:
    source, encoding = _open_source(build), _encoding(build)
    units = list(build.recipe.units(source))
    paths = (file.path for unit in units for file in unit.files.values())
    found = fingerprint_all(paths, build.folder.work / "hashes.parquet", build.say)
    rows: list[dict[str, Any]] = [
        {
            "unit": unit.name,
            "key": digest(encoding, {r: found[f.path].sha256 for r, f in unit.files.items()}, unit.data),
            "bytes": sum(found[file.path].size for file in unit.files.values()),
            "prefix": unit.prefix,
            "files": [(r, f.name, os.fsencode(f.path), *found[f.path]) for r, f in unit.files.items()],
            "data": json.dumps(unit.data),
            "ids": unit.ids,
        }
        for unit in units
    ]
    for name, cause in source.unreadable.items():
        error = f"can't be read: this folder can't be listed ({cause})"
        rows.append({"unit": name or ".", "key": digest(error), "bytes": 0, "prefix": "", "error": error})
    rows.sort(key=lambda row: row["unit"])
    facts = {
        "units": len(units),
        "files": len(found),
        "bytes": sum(each.size for each in found.values()),
        "missing": source.missing,
    }
    observed = [source.missing, [(row["unit"], row["prefix"], row["key"]) for row in rows]]
    return Output(pa.Table.from_pylist(rows, _SCHEMA), facts, observed)


def _source_identity(build: Build) -> str:
    return digest(build.config.recipe, sorted(map(os.path.normpath, build.config.source)))


def remember_source(build: Build) -> None:
    """Notes what the source holds, for `source_present` to compare with. No version names its source."""
    held = {"source": _source_identity(build), "units": facts_of(build, "catalog")["units"]}
    write_json(build.folder.root / "source.json", held)


def _units_before(build: Build) -> int:
    try:
        held = json.loads((build.folder.root / "source.json").read_bytes())
        return int(held["units"]) if held["source"] == _source_identity(build) else 0
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return 0


@Check
def source_present(build: Build) -> Verdict:
    """The source is there, is not empty, and has not shrunk by more than `checks.max_shrink` since the last
    published version."""
    facts = facts_of(build, "catalog")
    units, before, limit = facts["units"], _units_before(build), build.config.checks.max_shrink
    if facts["missing"]:
        return Verdict(
            False, f"Nothing is at {listing(facts['missing'])}. Check `source`, and that its drive is there."
        )
    if not units:
        source = listing(build.config.source)
        return Verdict(False, f"{source} holds nothing that the {build.config.recipe} recipe reads. Check `source`.")
    if before and (before - units) / before > limit:
        return Verdict(
            False,
            f"The source holds {count(units, 'unit')}, and held {before:,} at the last published version. "
            f"If that is meant, build once with `checks.max_shrink: 1` (it is {limit:g}).",
        )
    return Verdict(True, f"{count(units, 'unit')} in {count(facts['files'], 'file')}.")


STEP = TableStep(
    name="catalog",
    description="The source's units, each with a fingerprint of its content.",
    upstream=None,
    checks=(source_present,),
    compute=_compute,
    settings=lambda build: [_source_identity(build), _encoding(build)],
    looks_outside=True,
)
