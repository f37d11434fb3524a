"""The version that the current tables would become. Fitting and checks read it as training will."""

from dataclasses import replace
from datetime import UTC, datetime

from pipeline.build.context import Build
from pipeline.recipes.options import as_stored
from pipeline.store.chunks import StoredFile
from pipeline.store.fields import Field
from pipeline.store.version import SplitInfo, Version


def _work_file(build: Build, name: str) -> StoredFile:
    path = build.table_path(name)
    return StoredFile(path.relative_to(build.folder.files.local).as_posix(), path.stat().st_size, "")


def unfitted(build: Build) -> Version:
    """It has no name yet, and its files lie in the work folder."""
    catalog = build.facts("catalog")
    return Version(
        version="",
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        recipe=build.config.recipe,
        code=build.found.revision,
        options=as_stored(build.config.options),
        schema=catalog.get("_schema"),
        metadata=build.metadata.names,
        units=catalog["units"],
        fields=build.fields,
        vocabularies={},
        ranges={},
        splits={name: SplitInfo.from_json(info) for name, info in build.facts("samples")["_splits"].items()},
        records=_work_file(build, "samples"),
        chunks=_work_file(build, "shards"),
        ids=None,
    )


def draft(build: Build) -> Version:
    facts, version = build.facts("fitted"), unfitted(build)
    for row in build.table("fitted").to_pylist():
        if row["id"] is None:
            version.ranges[row["name"]] = {key: row[key] for key in ("min", "max", "mean", "std")}
        else:
            version.vocabularies.setdefault(row["name"], []).append(
                row["number"] if row["text"] is None else row["text"]
            )
    return replace(
        version,
        version=facts["_version"],
        fields={name: Field.from_json(field) for name, field in facts["_fields"].items()},
        vocabularies={name: version.vocabularies.get(name, []) for name in facts["vocabularies"]},
        ids=_work_file(build, "ids") if facts["_has_text"] else None,
    )
