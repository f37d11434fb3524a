"""`manifest`: writes an immutable version, tests it, and only then moves `latest`."""

import os
import uuid
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError

from pipeline.build import catalog, fitted
from pipeline.build.context import Build
from pipeline.build.draft import draft
from pipeline.build.integrity import damaged
from pipeline.build.mending import was_mended
from pipeline.build.step import Check, Outcome, Step, Verdict, last_verdicts
from pipeline.errors import BuildError, ConfigError, StoreError
from pipeline.loading.samples import Samples
from pipeline.store import history
from pipeline.store.atomic import copy
from pipeline.store.chunks import StoredFile, stored_files
from pipeline.store.claims import claim
from pipeline.store.dataset import manifest_name
from pipeline.store.digests import file_digest
from pipeline.store.settings import LoaderSettings
from pipeline.store.version import Version

_TRIAL_SAMPLES = 16
_ROUNDING = 1e-6  # By which two CPUs may differ.


def publishing() -> bool:
    written = os.environ.get("PIPELINE_PUBLISH") or "1"
    try:
        return TypeAdapter(bool).validate_python(written)
    except ValidationError:
        raise ConfigError(f"PIPELINE_PUBLISH is {written!r}; it should be 0 or 1.") from None


def _refuse_unless_checked(build: Build) -> None:
    """Dagster's blocking holds within one run only, and this asset can be materialized alone."""
    fitted.STEP.current(build)
    blocking = (check for step in STEP.earlier for check in step.checks if check.level(build) == "block")
    verdicts = {check.name: check.judge(build) for check in blocking}
    if failures := [f"{name} does not hold: {each.message}" for name, each in verdicts.items() if not each.passed]:
        raise BuildError("Nothing was published, since " + "\n".join(failures))


def _whole(build: Build, manifest: bytes | None) -> Version | None:
    """The version, if it was written before and is still whole. A damaged one is written again."""
    try:
        version = Version.parse(manifest or b"", "")
        if damaged(build, version.tables):
            return None
        return None if damaged(build, stored_files(build.folder.table(version.chunks))) else version
    except StoreError:
        return None


def _was_fitted_on_damage(build: Build, version: Version) -> bool:
    """Whether it was mended, and shards that are known to be whole now give another state."""
    if not was_mended(version):
        return False
    today = draft(build)
    old, new = (np.array([[*each.values()] for each in side.ranges.values()]) for side in (version, today))
    is_close = np.all(abs(old - new) <= _ROUNDING * abs(new).max(-1, keepdims=True, initial=0))
    if is_close and today.vocabularies == version.vocabularies:
        return False
    return not damaged(build, stored_files(build.table("shards", "shard", "record_file")), anew=True)


def _write_tables(build: Build) -> Version:
    """All of a version but its `manifest.json`, without which it does not exist."""
    for step in STEP.earlier:
        step.check_seal(build)
    files, version = build.folder.files, draft(build)
    # In a bucket another builder may be writing this very version. Neither may replace a file that the other names.
    own = f"-{uuid.uuid4().hex[:8]}" * files.is_remote

    def keep(file: StoredFile, stem: str) -> StoredFile:
        copy(files.local / file.path, files.local / (name := f"versions/{version.version}/{stem}{own}.parquet"))
        return build.folder.keep(name)

    # Named by its content: when a version is mended, this is what changes, and the old one may be in use.
    content = file_digest(files.local / version.chunks.path)[:8]
    return replace(
        version,
        records=keep(version.records, "records"),
        chunks=keep(version.chunks, f"chunks-{content}"),
        ids=version.ids and keep(version.ids, "ids"),
        splits={name: replace(each, index=keep(each.index, name)) for name, each in version.splits.items()},
    )


@Check
def loads(build: Build, version: Version) -> Verdict:
    """A batch of each split matches the declared fields. It is tested before `latest` moves."""
    as_stored = cache(lambda: Version.parse(version.dump(), "Its manifest"))
    for split, info in version.splits.items():
        try:
            found = Samples(build.folder, as_stored(), split)
            batch = found.block(found.spread(_TRIAL_SAMPLES)).read() if info.samples else {}
        except StoreError as error:
            return Verdict(False, f"In {split}: {error}")
        for name, values in batch.items():
            field = version.fields[name]
            shape = field.shape if found.packing and values.shape[1:] <= field.shape else values.shape[1:]
            if (actual := (values.dtype.name, shape)) != (expected := (field.dtype, field.shape)):
                return Verdict(False, f"In {split}, field {name!r} is {actual}, expected {expected}.")
    return Verdict(True, f"A batch of {' and of '.join(version.splits)} matches the declared fields.")


def _store(build: Build, name: str) -> tuple[Version, Verdict]:
    """Of two builders, the first to write the manifest has made the version, and the other takes it."""
    tried: list[tuple[Version, Verdict]] = []

    def written(before: bytes | None) -> bytes | None:
        if (existing := _whole(build, before)) and _was_fitted_on_damage(build, existing):
            existing = None
        version = existing or _write_tables(build)
        tried.append((version, verdict := loads.judge(build, version)))
        if not verdict.passed and before is None:
            build.folder.files.delete([file.path for file in version.tables])
        return version.dump() if verdict.passed and not existing else None

    build.folder.files.update(manifest_name(name), written)
    return tried[-1]


def _confirm(build: Build, name: str) -> None:
    """A `gc` on another host may have been at work since the checks."""
    if build.folder.files.is_remote:
        claim(build.folder, name, build.say)
        if not _whole(build, build.folder.files.read(manifest_name(name))):
            raise BuildError(f"Nothing was published, since files of {name} were removed meanwhile. Build again.")


class _Step(Step):
    def run(self, build: Build) -> Outcome:
        with build.locked():
            publish, folder = publishing(), build.folder
            _refuse_unless_checked(build)
            name = build.facts("fitted")["_version"]
            (version, verdict), path = _store(build, name), folder.files.where(manifest_name(name))
            verdicts = self.remember(build, {loads.name: verdict})
            if not verdict.passed:
                return Outcome(None, path, 0, {}, verdicts)
            _confirm(build, name)
            facts: dict[str, Any] = {"version": name, "previous": folder.latest(), "published": False}
            if publish:
                loader, start = LoaderSettings(**build.config.loader.model_dump()), build.facts("catalog")["_start"]
                checks = [each for step in (*self.earlier, self) for each in last_verdicts(build, step.name)]
                if history.publish(folder, name, checks, loader, history.Start(*start)):
                    facts["published"] = True
                    catalog.remember_source(build)
                else:
                    facts["overtaken by"] = folder.latest()
            made = name if facts["published"] else f"{name} unpublished"  # What reads `latest` has not seen it.
            return Outcome(made, path, sum(split.samples for split in version.splits.values()), facts, verdicts)


STEP: Step = _Step(
    name="manifest",
    description="An immutable, checked version that `load_bundle` opens. Moves `latest`.",
    upstream=fitted.STEP,
    checks=(loads,),
)
