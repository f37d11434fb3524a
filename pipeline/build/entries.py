"""A unit as the catalog found it, and how its work can fail."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from pipeline.build.fingerprints import Fingerprint, fingerprint
from pipeline.errors import PipelineError
from pipeline.recipes.protocol import Rejected, Unit
from pipeline.recipes.registry import explain
from pipeline.recipes.source import File

CRASHED = "crashed: its worker died, perhaps in a decoder or for want of memory"
CHANGED = "changed during the build: the next build will read it again"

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
    seen: dict[str, Fingerprint]

    @classmethod
    def of(cls, row: dict[str, Any]) -> "Entry":
        """From a row of the catalog."""
        files = {f["role"]: File(f["name"], os.fsdecode(f["path"]), f["sha256"]) for f in row["files"]}
        seen = {os.fsdecode(f["path"]): Fingerprint(f["size"], f["stamp"], f["sha256"]) for f in row["files"]}
        data, probe = (json.loads(row.get(name) or "null") for name in ("data", "probe"))
        return cls(row["key"], Unit(row["unit"], files, data, row["prefix"], row["ids"], row["bulk"], probe), seen)

    @property
    def size(self) -> int:
        return sum(each.size for each in self.seen.values())

    def has_changed(self) -> bool:
        """If so, what was read must not be cached under the old content's key."""
        return any(fingerprint(path, seen).sha256 != seen.sha256 for path, seen in self.seen.items())


def file_rows(unit: Unit, found: dict[str, Fingerprint]) -> Iterator[dict[str, Any]]:
    for role, file in unit.files.items():
        yield {"role": role, "name": file.name, "path": os.fsencode(file.path), **found[file.path]._asdict()}


def reason_for(error: Exception, own_files: tuple[str, ...]) -> str:
    if isinstance(error, Rejected | PipelineError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        name = f" ({os.path.basename(os.fsdecode(error.filename))!r})" if error.filename else ""
        return f"can't be read: {error.strerror}{name}. The next build will try again"
    return explain(error, own_files)
