"""A dataset and its versions, as plain data."""

from contextlib import suppress
from typing import Any

from pipeline.build.catalog import settings_have_changed, source_has_changed
from pipeline.build.context import Build
from pipeline.build.fingerprints import forget_checksums
from pipeline.build.ledger import reasons
from pipeline.build.runs import blocked_runs
from pipeline.build.step import last_verdicts, verdicts_path
from pipeline.build.steps import STEPS
from pipeline.errors import PipelineError, StoreError
from pipeline.store import bucket
from pipeline.store.chunks import StoredFile, stored_files
from pipeline.store.dataset import DatasetFolder
from pipeline.store.digests import file_digest
from pipeline.store.history import Start, read_history
from pipeline.store.version import Version
from pipeline.threads import threaded

Data = dict[str, Any]


def _counts(version: Version) -> Data:
    return {
        name: {"records": s.records, "samples": s.samples, "failed": s.failed} for name, s in version.splits.items()
    }


def _blocking(build: Build) -> list[Data]:
    """What stopped the last build. Later steps' verdicts are older."""
    for step in STEPS:
        if failed := [each for each in last_verdicts(build, step.name) if each["blocking"] and not each["passed"]]:
            return [] if _is_overtaken(build, verdicts_path(build, step.name).stat().st_mtime) else failed
    return []


def _is_overtaken(build: Build, time: float) -> bool:
    """Whether a build that began after this time has published. It then ran on another host."""
    return build.folder.files.is_remote and Start.now(build.folder).previous > time


def status(build: Build) -> Data:
    data: Data = {"dataset": build.name, "version": None, "blocked_by": [each["name"] for each in _blocking(build)]}
    data["blocked_runs"] = blocked_runs(build)
    try:
        if build.folder.latest() is not None:
            version, times = (
                build.folder.open(),
                {each["version"]: each["published"] for each in read_history(build.folder)},
            )
            data |= {
                "version": version.version,
                "published": times.get(version.version, version.created),
                "splits": _counts(version),
            }
            data["source_changed"] = source_has_changed(build)
            data["settings_changed"] = settings_have_changed(build)
    except PipelineError as error:
        data["error"] = str(error)
    return data


def describe(folder: DatasetFolder, version: Version) -> Data:
    history = {each["version"]: each for each in read_history(folder)}
    versions, pins, latest = [], folder.pins(), folder.latest()
    for name in folder.versions():
        with suppress(StoreError):
            each, names = folder.open(name), [pin for pin, pinned in pins.items() if pinned == name]
            time, size = (
                history.get(name, {}).get("published", each.created),
                sum(s.samples for s in each.splits.values()),
            )
            versions.append(
                {
                    "version": name,
                    "time": time,
                    "samples": size,
                    "names": ["latest"] * (name == latest) + names,
                }
            )
    return {
        "dataset": folder.name,
        "version": version.version,
        "created": version.created,
        "recipe": version.recipe,
        "options": version.options,
        "fields": {
            name: {"in": "xy"[field.target], "dtype": field.dtype, "shape": field.shape, "columns": field.columns}
            for name, field in version.fields.items()
        },
        "vocabularies": {name: len(values) for name, values in version.vocabularies.items()},
        "splits": _counts(version),
        "checks": history.get(version.version, {}).get("checks", []),
        "versions": sorted(versions, key=lambda each: each["time"], reverse=True),
    }


def failures(build: Build, limit: int) -> Data:
    """Of the last build, published or not."""
    data: Data = {"dataset": build.name, "blocked_by": _blocking(build), "ledger": None, "failed": [], "excluded": []}
    if {each["name"] for each in data["blocked_by"]} - {check.name for step in STEPS[4:] for check in step.checks}:
        return data  # It stopped before its ledger, and an older one would mislead.
    if build.facts("samples") and not _is_overtaken(build, build.facts("catalog").get("_start", [0])[0]):
        path, ledger = str(build.table_path("samples")), build.table("samples")
    else:
        path, ledger = build.folder.where(file := build.folder.open().records), build.folder.table(file)
    return data | {
        "ledger": path,
        "failed": reasons(ledger, "failed", limit),
        "excluded": reasons(ledger, "excluded", limit),
    }


def verify(folder: DatasetFolder, version: Version) -> Data:
    """Reads every byte, whatever a file's times say."""

    def problem(file: StoredFile) -> str | None:
        try:
            found = (
                bucket.download(folder.where(file))[0]
                if folder.files.is_remote
                else file_digest(*folder.hold([file])[0])
            )
        except FileNotFoundError:
            return f"{folder.where(file)} is missing."
        except (StoreError, OSError) as error:
            return str(error)
        return None if found == file.sha256 else f"{folder.where(file)} does not match its checksum."

    files = version.tables + ([] if problem(version.chunks) else stored_files(folder.table(version.chunks)))
    if damaged := list(filter(None, threaded(problem, files))):
        forget_checksums(folder)
    size = sum(file.size for file in files)
    return {"dataset": folder.name, "version": version.version, "files": len(files), "bytes": size, "damaged": damaged}
