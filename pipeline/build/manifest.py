"""`manifest`: writes an immutable version, tests it, and only then moves `latest`."""

import os
import shutil
from dataclasses import replace
from typing import Any

import pyarrow.compute as pc
from pydantic import TypeAdapter, ValidationError

from pipeline.build import catalog, fitted
from pipeline.build.context import Build
from pipeline.build.draft import draft
from pipeline.build.integrity import damaged
from pipeline.build.step import Check, Outcome, Step, Verdict, last_verdicts
from pipeline.errors import BuildError, ConfigError, StoreError
from pipeline.loading.samples import Samples
from pipeline.store.atomic import copy
from pipeline.store.chunks import StoredFile, stored_files
from pipeline.store.digests import text_digest
from pipeline.store.history import note_publication
from pipeline.store.settings import LoaderSettings
from pipeline.store.tables import read_table
from pipeline.store.version import Version

_TRIAL_SAMPLES = 16


def publishing() -> bool:
    written = os.environ.get("PIPELINE_PUBLISH") or "1"
    try:
        return TypeAdapter(bool).validate_python(written)
    except ValidationError:
        raise ConfigError(f"PIPELINE_PUBLISH is {written!r}; it should be 0 or 1.") from None


def _refuse_unless_checked(build: Build) -> None:
    """Dagster's blocking holds within one run only, and this asset can be materialized alone."""
    fitted.STEP.current(build)
    failures, step = list[str](), STEP.upstream
    while step:
        for check in reversed(step.checks):
            if check.level(build) == "block" and not (verdict := check.judge(build)).passed:
                failures.insert(0, f"{check.name} does not hold: {verdict.message}")
        step = step.upstream
    if failures:
        raise BuildError("Nothing was published, since " + "\n".join(failures))


def _existing(build: Build, name: str) -> Version | None:
    """The version, if it was written before and is still whole. A damaged one is written again."""
    try:
        version = build.folder.open(name)
        shards = stored_files(read_table(build.folder.path(version.chunks)))
    except StoreError:
        return None
    whole = Version.is_intact(build.folder.manifest_path(name)) and not damaged(build, version.tables + shards)
    return version if whole else None


def _write_tables(build: Build, version: Version) -> Version:
    """All of a version but its `manifest.json`, without which it does not exist."""
    root, home = build.folder.root, build.folder.manifest_path(version.version).parent

    def keep(file: StoredFile, name: str) -> StoredFile:
        copy(root / file.path, home / name)
        return StoredFile.of(root, home / name)

    # Named by its content: when a version is mended, this is what changes, and the old one may be in use.
    shards = text_digest([pc.struct_field(build.table("shards", "record_file")[0], "path")])[:8]
    return replace(
        version,
        records=keep(version.records, "records.parquet"),
        chunks=keep(version.chunks, f"chunks-{shards}.parquet"),
        ids=version.ids and keep(version.ids, "ids.parquet"),
        splits={
            name: replace(each, index=keep(each.index, f"{name}.parquet")) for name, each in version.splits.items()
        },
    )


@Check
def loads(build: Build, version: Version) -> Verdict:
    """A batch of each split matches the declared fields. It is tested before `latest` moves."""
    for split, info in version.splits.items():
        try:
            samples = Samples(build.folder, version, split)
            batch = samples.block(samples.spread(_TRIAL_SAMPLES)).read() if info.samples else {}
        except (StoreError, ValueError, TypeError) as error:
            return Verdict(False, f"A batch of {split} can't be read as its fields declare: {error}")
        for name, values in batch.items():
            field = version.fields[name]
            shape = field.shape if samples.packing and values.shape[1:] <= field.shape else values.shape[1:]
            if (actual := (values.dtype.name, shape)) != (expected := (field.dtype, field.shape)):
                return Verdict(False, f"In {split}, field {name!r} is {actual}, expected {expected}.")
    return Verdict(True, f"A batch of {' and of '.join(version.splits)} matches the declared fields.")


def _all_verdicts(build: Build, step: Step | None) -> list[dict[str, Any]]:
    return [*_all_verdicts(build, step.upstream), *last_verdicts(build, step)] if step else []


class _Step(Step):
    def run(self, build: Build) -> Outcome:
        with build.locked():
            publish = publishing()
            _refuse_unless_checked(build)
            name = build.facts("fitted")["_version"]
            existing, path = _existing(build, name), build.folder.manifest_path(name)
            version = existing or _write_tables(build, draft(build))
            verdicts = self.remember(build, {loads.name: (verdict := loads.judge(build, version))})
            if not verdict.passed:
                if not path.exists():
                    shutil.rmtree(path.parent)
                return Outcome(None, path, 0, {}, verdicts)
            if not existing:
                version.write(path)
            facts = {"version": name, "previous": build.folder.latest(), "published": publish}
            if publish:
                note_publication(build.folder, name, _all_verdicts(build, self))
                build.folder.publish(name, LoaderSettings(**build.config.loader.model_dump()))
                catalog.remember_source(build)
            return Outcome(name, path, sum(split.samples for split in version.splits.values()), facts, verdicts)


STEP: Step = _Step(
    name="manifest",
    description="An immutable, checked version that `load_bundle` opens. Moves `latest`.",
    upstream=fitted.STEP,
    checks=(loads,),
)
