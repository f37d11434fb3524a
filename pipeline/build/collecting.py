"""`pipeline gc`: deletes old versions, and the shards that nothing needs."""

import shutil
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow.compute as pc

from pipeline.build.context import Build
from pipeline.build.encoding import receipts
from pipeline.config.specs import value_at
from pipeline.errors import StoreError
from pipeline.store.chunks import stored_files
from pipeline.store.history import read_history
from pipeline.store.tables import read_table

_VERSION = "[0-9a-f]" * 16
GRACE = timedelta(days=7)


def _last_current(build: Build) -> dict[str, datetime]:
    """When each version was superseded. One that was never published counts from when it was made."""
    folder, history = build.folder, read_history(build.folder)
    times = {
        name: datetime.fromtimestamp(folder.manifest_path(name).stat().st_mtime, UTC) for name in folder.versions()
    }
    ends = [datetime.fromisoformat(entry["published"]) for entry in history[1:]] + [datetime.now(UTC)]
    return times | {
        entry["version"]: end for entry, end in zip(history, ends, strict=False) if entry["version"] in times
    }


def spared(build: Build, keep: int) -> dict[str, str]:
    """The reason for each version that stays."""
    times, folder = _last_current(build), build.folder
    reasons = {
        name: "superseded in the last 7 days" for name, time in times.items() if datetime.now(UTC) - time < GRACE
    }
    reasons |= dict.fromkeys(sorted(times, key=times.__getitem__, reverse=True)[:keep], f"among the newest {keep}")
    for path in (build.project.config.store / "runs").glob("*.yaml"):
        reasons[value_at(path, "shardwright", "version")] = f"named by the run {path.stem}"
    reasons[build.config.fitted_from or ""] = "named by fitted_from"
    reasons |= {version: f"pinned as {name}" for name, version in folder.pins().items()}
    reasons[folder.latest() or ""] = "latest"
    return {name: reasons[name] for name in times if name in reasons}


def _garbage(build: Build, kept: dict[str, str]) -> list[Path]:
    """Finished work on today's units stays too, for a blocked or interrupted build to go on from."""
    folder = build.folder
    needed = {file.path for name in kept for file in stored_files(read_table(folder.path(folder.open(name).chunks)))}
    keys = build.table("catalog", "key")["key"].combine_chunks() if build.facts("catalog") else None
    listed = {}
    for path in receipts(folder).glob("*.parquet"):
        with suppress(StoreError):
            listed[path] = chunks = read_table(path)
            if keys is not None:
                needed |= {file.path for file in stored_files(chunks.filter(pc.is_in(chunks["key"], keys)))}
    return [
        *(
            path
            for home in ("versions", "exports")
            for path in folder.root.glob(f"{home}/{_VERSION}")
            if path.is_dir() and path.name not in kept
        ),
        *(path for path, chunks in listed.items() if needed.isdisjoint(file.path for file in stored_files(chunks))),
        *(
            path
            for path in folder.shards.glob("*")
            if path.suffix in (".parquet", ".tmp") and f"shards/{path.name}" not in needed
        ),
    ]


def collect(build: Build, keep: int, dry_run: bool) -> dict[str, Any]:
    """Deletes nothing where a version that stays can't be read, since its shards are then unknown."""
    with build.locked():
        kept = spared(build, keep)
        garbage, removed = _garbage(build, kept), [name for name in build.folder.versions() if name not in kept]
        size = sum(file.stat().st_size for path in garbage for file in (path, *path.glob("*")) if file.is_file())
        for path in () if dry_run else garbage:
            if path.is_dir():
                (path / "manifest.json").unlink(missing_ok=True)  # First, so that no version is ever half there.
                shutil.rmtree(path)
            else:
                path.unlink()
    return {"dataset": build.name, "kept": kept, "removed": removed, "bytes": size, "dry_run": dry_run}
