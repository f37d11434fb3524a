"""`manifest`: writes an immutable version, tests it, and only then moves `latest`."""

import hashlib
import os
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pydantic import TypeAdapter, ValidationError

from pipeline.build import catalog, fitted
from pipeline.build.context import Build
from pipeline.build.integrity import damaged
from pipeline.build.ledger import sample_places, split_counts
from pipeline.build.step import Check, Outcome, Step, Verdict, facts_of
from pipeline.errors import BuildError, ConfigError, StoreError
from pipeline.loading.samples import Samples
from pipeline.store.arrays import ArrayWriter
from pipeline.store.atomic import write_table
from pipeline.store.chunks import StoredFile, stored_files
from pipeline.store.digests import digest, text_digest
from pipeline.store.fields import fields_to_json
from pipeline.store.settings import LoaderSettings
from pipeline.store.tables import distinct, numbers, read_table
from pipeline.store.version import INDEX_BLOCK, SPLITS, SplitInfo, Version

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


def _version_name(build: Build, ledger: pa.Table, chunks: pa.Table) -> str:
    """A hash of inputs. Never of encoded bytes, which differ between CPUs, nor of paths, times or packing."""
    keys, key_of_chunk = distinct(chunks["key"])
    unit_of_record = key_of_chunk[numbers(ledger["chunk"].drop_null())]
    return digest(
        keys.to_pylist(),
        hashlib.sha256(unit_of_record.astype("<i4").data).hexdigest(),
        fields_to_json(build.fields),
        fitted.frozen(build),
        text_digest(ledger.select(["sample_id", "split", "status"]).columns),
    )[:16]


def _existing(build: Build, name: str) -> Version | None:
    """The version, if it was written before and is still whole. A damaged one is written again."""
    try:
        version = build.folder.open(name)
        shards = stored_files(read_table(build.folder.path(version.chunks)))
    except StoreError:
        return None
    return None if damaged(build, version.tables + shards) else version


def _write_split(build: Build, ledger: pa.Table, split: str, path: Path) -> SplitInfo:
    writer = ArrayWriter(path)
    for places in sample_places(ledger, split, INDEX_BLOCK):
        writer.add({"place": np.stack(places, axis=1, dtype=np.int32)})
    if not writer.nbytes:
        writer.add({"place": np.zeros((0, 2), np.int32)})
    offsets = [each["place"] for each in writer.close()]
    return SplitInfo(**split_counts(ledger, split), index=StoredFile.of(build.folder.root, path), offsets=offsets)


def _write_tables(build: Build, name: str, ledger: pa.Table, chunks: pa.Table) -> Version:
    """All of a version but its `manifest.json`, without which it does not exist."""
    root, home = build.folder.root, build.folder.manifest_path(name).parent
    # Named by its content: when a version is mended, this is what changes, and the old one may be in use.
    chunks_path = home / f"chunks-{text_digest([pc.struct_field(chunks['record_file'], 'path')])[:8]}.parquet"
    write_table(chunks_path, chunks.replace_schema_metadata())
    write_table(home / "records.parquet", ledger.replace_schema_metadata())
    used = {"train", *ledger["split"].unique().to_pylist()}
    return Version(
        version=name,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        recipe=build.config.recipe,
        options=build.config.options.model_dump(mode="json"),
        units=facts_of(build, "catalog")["units"],
        fields=build.fields,
        vocabularies=fitted.vocabularies(build),
        splits={each: _write_split(build, ledger, each, home / f"{each}.parquet") for each in SPLITS if each in used},
        records=StoredFile.of(root, home / "records.parquet"),
        chunks=StoredFile.of(root, chunks_path),
    )


@Check
def loads(build: Build, version: Version) -> Verdict:
    """A batch of each split matches the declared fields. It is tested before `latest` moves."""
    for split, info in version.splits.items():
        chosen = np.linspace(0, info.samples - 1, min(info.samples, _TRIAL_SAMPLES), dtype=np.int64)
        try:
            batch = Samples(build.folder, version, split).block(chosen).read()
        except (StoreError, ValueError, TypeError) as error:
            return Verdict(False, f"A batch of {split} can't be read as its fields declare: {error}")
        for name, field in version.fields.items():
            actual, expected = (batch[name].dtype.name, batch[name].shape[1:]), (field.dtype, field.shape)
            if actual != expected:
                return Verdict(False, f"In {split}, field {name!r} is {actual}, expected {expected}.")
    return Verdict(True, f"A batch of {' and of '.join(version.splits)} matches the declared fields.")


class _Step(Step):
    def run(self, build: Build) -> Outcome:
        with build.locked():
            publish = publishing()
            _refuse_unless_checked(build)
            ledger, chunks = build.table("samples"), build.table("shards")
            name = _version_name(build, ledger, chunks)
            existing, path = _existing(build, name), build.folder.manifest_path(name)
            version = existing or _write_tables(build, name, ledger, chunks)
            verdicts = {loads.name: (verdict := loads.judge(build, version))}
            if not verdict.passed:
                if not path.exists():
                    shutil.rmtree(path.parent)
                return Outcome(None, path, 0, {}, verdicts)
            if not existing:
                version.write(path)
            facts = {"version": name, "previous": build.folder.latest(), "published": publish}
            if publish:
                build.folder.publish(name, LoaderSettings(**build.config.loader.model_dump()))
                catalog.remember_source(build)
            return Outcome(name, path, sum(split.samples for split in version.splits.values()), facts, verdicts)


STEP: Step = _Step(
    name="manifest",
    description="An immutable, checked version that `load_bundle` opens. Moves `latest`.",
    upstream=fitted.STEP,
    checks=(loads,),
)
