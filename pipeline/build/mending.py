"""Points older versions at the shards that replaced damaged ones."""

import uuid
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build.context import Build
from pipeline.errors import StoreError
from pipeline.store.atomic import write_table
from pipeline.store.chunks import as_chunks, stored_files
from pipeline.store.dataset import manifest_name
from pipeline.store.tables import numbers, or_else, taker
from pipeline.store.version import Version

_MENDED = "chunks-mended-"


def was_mended(version: Version) -> bool:
    return _MENDED in version.chunks.path


def naming(chunks: pa.Table, paths: Collection[str]) -> pa.ChunkedArray:
    """Which chunks lie in any of these files."""
    given = pa.array(list(paths), pa.string())
    return pc.or_(*(pc.is_in(pc.struct_field(chunks[column], "path"), given) for column in ("shard", "record_file")))


def _mended(old: pa.Table, new: pa.Table, harmed: pa.ChunkedArray) -> pa.Table | None:
    """A unit's key fixes its chunks, and both tables are in order of key. None unless all were encoded again."""
    own = numbers(pc.index_in(old["key"], old["key"].combine_chunks()))
    place = or_else(pc.index_in(old["key"], new["key"].combine_chunks()), -len(old) - 1) + np.arange(len(old)) - own
    rows = numbers(harmed)
    if not 0 <= place[rows].min() <= place[rows].max() < len(new):
        return None
    result = taker(np.where(rows, place + len(old), np.arange(len(old))))(pa.concat_tables([old, new]))
    return result if all(result[name].equals(old[name]) for name in ("key", "records", "samples", "error")) else None


def lost_files(build: Build) -> list[str]:
    """Those that some version names, and that are gone."""
    folder, named = build.folder, set[str]()
    for name in folder.versions():
        with suppress(StoreError):
            named.update(file.path for file in stored_files(folder.table(folder.open(name).chunks)))
    return sorted(named - folder.files.list("shards").keys())


def mend_versions(build: Build, chunks: pa.Table, damaged: Collection[str]) -> None:
    folder = build.folder

    def rewritten(manifest: bytes | None) -> bytes | None:
        version = Version.parse(manifest or b"", "")
        old = as_chunks(folder.table(version.chunks))
        if not pc.any(harmed := naming(old, damaged)).as_py() or not (table := _mended(old, chunks, harmed)):
            return None
        name = f"versions/{version.version}/{_MENDED}{uuid.uuid4().hex[:8]}.parquet"
        write_table(folder.files.local / name, table)
        build.say(f"mending version {version.version}")
        return replace(version, chunks=folder.keep(name)).dump()

    for version in folder.versions():
        with suppress(StoreError):
            folder.files.update(manifest_name(version), rewritten)
