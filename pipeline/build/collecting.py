"""`pipeline gc`: deletes old versions, and the shards that nothing needs."""

import re
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

import pyarrow as pa
import yaml

from pipeline.build.catalog import KEYS
from pipeline.build.context import Build
from pipeline.build.receipts import read_receipts
from pipeline.build.reusing import listed_copies, worth_keeping
from pipeline.errors import StoreError
from pipeline.store.atomic import sweep
from pipeline.store.bucket import Listed
from pipeline.store.chunks import stored_files
from pipeline.store.claims import Choice, Claims, read_claims, remove
from pipeline.store.dataset import manifest_name
from pipeline.store.history import read_history
from pipeline.store.version import VERSION

GRACE = 7 * 86_400
FRESH = 86_400
"""Seconds for which a file in a bucket stays, since a build on another host may be about to use it."""

_OURS = re.compile(r"shards/([0-9a-f]{16}(\.records)?|receipts/(sha256-)?[0-9a-f]+)\.parquet")
"""A store may have been put where a user's own folder of that name lies."""

Files = dict[str, Listed]


def _last_current(build: Build, files: Files) -> dict[str, float]:
    """When each version was superseded. One that was never published counts from when it was made.

    One that is older than the history, which may have been lost, counts from where that starts.
    """
    history = read_history(build.folder)
    times = {name: each.time for name in build.folder.versions() if (each := files.get(manifest_name(name)))}
    start, *ends = [datetime.fromisoformat(entry["published"]).timestamp() for entry in history] + [time.time()]
    if build.folder.latest():
        start = start if history else max(times.values(), default=start)
        times = {name: max(at, start) for name, at in sorted(times.items(), key=lambda each: -each[1])}
    return times | {each["version"]: end for each, end in zip(history, ends, strict=False) if each["version"] in times}


def _of_runs(build: Build) -> dict[str, str]:
    store, reasons = build.project.store, {}
    for name in (name for name in store.list("runs") if name.endswith(".yaml")):
        with suppress(yaml.YAMLError, KeyError, TypeError):
            version = yaml.load(store.read(name) or "", yaml.BaseLoader)["shardwright"]["version"]
            reasons[version] = f"named by the run {name.removeprefix('runs/').removesuffix('.yaml')}"
    return reasons


def _spared(build: Build, files: Files, times: dict[str, float], keep: int, claims: Claims) -> dict[str, str]:
    """The reason for each version that stays."""
    reasons = dict.fromkeys(claims.versions, "published or pinned in the last day")
    reasons |= {name: "superseded in the last 7 days" for name, at in times.items() if time.time() - at < GRACE}
    reasons |= dict.fromkeys(sorted(times, key=times.__getitem__, reverse=True)[:keep], f"among the newest {keep}")
    wanted = _of_runs(build) | {build.config.fitted_from or "": "named by fitted_from"}
    present = {name.split("/")[1] for name in files if name.startswith("versions/")}
    named = {name: why for name, why in wanted.items() if name in present}  # The rest are files, or other datasets'.
    named |= {version: f"pinned as {name}" for name, version in build.folder.pins().items()}
    named |= {latest: "latest"} if (latest := build.folder.latest()) else {}
    for version in named.keys() - set(build.folder.versions()):
        raise StoreError(
            f"Version {version} is {named[version]}, and has no manifest. Build it again, or remove that name."
        )
    reasons |= named
    return {name: reasons[name] for name in times if name in reasons}


def _files_of(build: Build, versions: Iterable[str]) -> set[str]:
    names = set[str]()
    for name in versions:
        names |= {manifest_name(name), *build.folder.paths_of(build.folder.open(name))}
    return names


def _garbage(build: Build, files: Files, kept: dict[str, str]) -> Files:
    """Finished work on today's units stays too, for a blocked or interrupted build to go on from."""
    receipts = dict(read_receipts(build.folder))
    needed = _files_of(build, kept)
    own = build.table("catalog", "key")["key"].to_pylist() if build.facts("catalog") else []
    keys = pa.array(own + build.recall(KEYS, ["key"])[0], pa.string())
    copies = listed_copies(receipts.values(), keys)
    needed |= worth_keeping(copies, gone={file.path for file in stored_files(copies)} - files.keys())
    needed |= {name for name, each in receipts.items() if any(file.path in needed for file in stored_files(each))}

    def is_garbage(name: str) -> bool:
        home, second, *_ = name.split("/")
        if home == "shards":
            return bool(_OURS.fullmatch(name)) and name not in needed
        return bool(VERSION.fullmatch(second)) and second not in kept

    return {name: each for name, each in files.items() if not _is_fresh(build, each) and is_garbage(name)}


def _is_fresh(build: Build, file: Listed) -> bool:
    return build.folder.files.is_remote and file.time >= time.time() - FRESH


def collect(build: Build, keep: int, dry_run: bool) -> dict[str, Any]:
    """Deletes nothing where a version that stays can't be read, since its shards are then unknown."""
    report: dict[str, Any] = {"dataset": build.name}
    if (shards := build.folder.files.local / "shards").is_symlink():
        return report | {"error": f"{shards} is a link, so others may need its files. Link the dataset's whole folder."}

    def choose(claims: Claims) -> Choice:
        files = {
            n: each for home in ("shards", "versions", "exports") for n, each in build.folder.files.list(home).items()
        }
        kept = _spared(build, files, times := _last_current(build, files), keep, claims)
        fresh = (name for name in times if _is_fresh(build, files[manifest_name(name)]))
        kept = dict.fromkeys(fresh, "written in the last day") | kept
        garbage, removed = _garbage(build, files, kept), [name for name in times if name not in kept]
        report.update(kept=kept, removed=removed, bytes=sum(each.size for each in garbage.values()), dry_run=dry_run)
        # A manifest goes first, so while the doomed one is there, nothing else of its version has gone.
        doomed = (name for name in kept if manifest_name(name) in claims.doomed)
        exports = {name for name in files if name.startswith("exports/") and name.split("/")[1] in kept}
        return Choice(garbage, _files_of(build, doomed) | exports)

    with build.locked():
        try:
            choose(read_claims(build.folder)) if dry_run else remove(build.folder, choose)
        except StoreError as error:
            return {"dataset": build.name, "error": str(error)}
        for folder in () if dry_run else (local := build.folder.files.local, *local.glob("*/"), *local.glob("*/*/")):
            sweep(folder)
    return report
