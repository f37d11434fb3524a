"""A unit as the catalog found it, and how its work can fail."""

import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa

from pipeline.build.fingerprints import Fingerprint, fingerprint
from pipeline.errors import PipelineError
from pipeline.recipes.files import File
from pipeline.recipes.protocol import Rejected, Unit
from pipeline.recipes.registry import explain
from pipeline.store import cache
from pipeline.store.bucket import THREADS, Changed, Listed
from pipeline.store.locations import is_url
from pipeline.threads import threaded

CRASHED = "crashed: its worker died, perhaps in a decoder that crashed or hung, or for want of memory"
CHANGED = "changed during the build: the next build will read it again"

_SHARES = 64  # Of the cache, which a host's workers share.
_PATIENCE = 900  # Seconds to wait for room there.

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
CATALOG = pa.schema(
    [
        ("unit", pa.string()),
        ("key", pa.string()),
        ("bytes", pa.int64()),
        ("split", pa.string()),  # where the source comes already split
        ("prefix", pa.string()),
        ("files", pa.list_(_FILE)),
        ("data", pa.string()),
        ("probe", pa.string()),
        ("ids", pa.list_(pa.string())),
        ("bulk", pa.bool_()),
        ("error", pa.string()),
    ]
)


@dataclass(frozen=True)
class Entry:
    key: str
    unit: Unit
    seen: dict[File, Fingerprint]
    size: int

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Entry":
        """From a row of the catalog."""
        files = {f["role"]: _file(f) for f in row["files"]}
        seen = {files[f["role"]]: Fingerprint(f["size"], f["stamp"], f["sha256"]) for f in row["files"]}
        data, probe = (json.loads(row.get(name) or "null") for name in ("data", "probe"))
        unit = Unit(row["unit"], files, data, row["prefix"], row["ids"], row["bulk"], probe)
        return cls(row["key"], unit, seen, sum(each.size for each in seen.values()))

    def has_changed(self) -> bool:
        """If so, what was read must not be cached under the old content's key, even if that content is back."""
        pairs = ((seen, fingerprint(file, seen)) for file, seen in self.seen.items())
        return any(now != seen if seen.stamp else now.sha256 != seen.sha256 for seen, now in pairs)

    def before_reading(self) -> tuple["Entry", Unit | None]:
        """With its files' present stamps. The unit is None where their content is no longer the catalog's."""
        now = {file: fingerprint(file, seen) for file, seen in self.seen.items()}
        is_same = all(now[file].sha256 == seen.sha256 for file, seen in self.seen.items())
        return replace(self, seen=now), self.unit if is_same else None


def _file(row: dict[str, Any]) -> File:
    location = os.fsdecode(row["path"])
    listed = Listed(row["size"], row["stamp"], 0) if is_url(location) and row["sha256"] else None
    return File(row["name"], location, row["sha256"], listed)


def with_local_files(entries: Sequence[Entry]) -> Iterator[tuple[Entry, Unit | None]]:
    """Each with its unit, whose files are on this machine. None where one is no longer as the catalog saw it."""
    if not any(file.download for entry in entries for file in entry.unit.files.values()):
        yield from map(Entry.before_reading, entries)
        return
    share = cache.capacity() // _SHARES + 1
    ends = accumulate(entry.size for entry in entries)
    for _, group in groupby(zip(entries, ends, strict=True), lambda each: each[1] // share):
        yield from _fetched([entry for entry, _ in group])


def _fetched(entries: list[Entry]) -> Iterator[tuple[Entry, Unit | None]]:
    downloads = (file.download for entry in entries for file in entry.unit.files.values())
    lease = cache.Lease(filter(None, downloads), _PATIENCE)

    def local(file: File) -> File:
        return File(file.name, str(lease.fetch(file.download, recheck=True)), file.sha256) if file.download else file

    def fetch(entry: Entry) -> tuple[Entry, Unit | None]:
        entry, unit = entry.before_reading()
        try:
            files = {role: local(file) for role, file in entry.unit.files.items()}
        except (FileNotFoundError, Changed):
            return entry, None
        return entry, unit and replace(unit, files=files)

    yield from threaded(fetch, entries, THREADS)


def file_rows(unit: Unit, found: dict[str, Fingerprint]) -> Iterator[dict[str, Any]]:
    for role, file in unit.files.items():
        yield {"role": role, "name": file.name, "path": os.fsencode(file.location), **found[file.location]._asdict()}


def reason_for(error: Exception, own_files: tuple[str, ...]) -> str:
    if isinstance(error, Rejected | PipelineError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        name = f" ({os.path.basename(os.fsdecode(error.filename))!r})" if error.filename else ""
        return f"can't be read: {error.strerror}{name}. The next build will try again"
    return explain(error, own_files)
