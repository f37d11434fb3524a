"""`shards`: encodes the units that no earlier build has. It knows nothing of splits, filters or fitting."""

from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import catalog
from pipeline.build.context import Build
from pipeline.build.encoding import encode_units, failure
from pipeline.build.engines.tasks import run_all
from pipeline.build.entries import CRASHED, Entry
from pipeline.build.mending import lost_files, mend_versions
from pipeline.build.reusing import reusable
from pipeline.build.step import Output, TableStep, Write
from pipeline.errors import count
from pipeline.store.atomic import sweep
from pipeline.store.chunks import CHUNKS, distinct_files
from pipeline.store.digests import text_digest
from pipeline.store.packer import Row


def _encode(build: Build, units: pa.Table) -> list[Row]:
    entries = list({row["key"]: Entry.of(row) for row in units.to_pylist()}.values())
    if entries:
        build.say(f"encoding {count(len(entries), 'unit')}")
        sweep(build.folder.files.local / "shards")
    work = partial(encode_units, build.recipe, build.found.files, build.project.config.unit_seconds, build.folder)
    rows = []
    for task, result in run_all(build, work, entries, "encoded"):
        rows += [failure(task[0].key, CRASHED)] if result is None else result
    return rows


def _compute(build: Build, write: Write) -> Output:
    units = build.table("catalog")
    errors = {row["key"]: row["error"] for row in units.select(["key", "error"]).drop_null().to_pylist()}
    units = units.filter(units["error"].is_null())
    reused, bad = reusable(build, units["key"].combine_chunks())
    new = units.filter(pc.invert(pc.is_in(units["key"], reused["key"].combine_chunks())))
    rows = _encode(build, new) + [failure(key, error) for key, error in errors.items()]
    chunks = pa.concat_tables([reused, pa.Table.from_pylist(rows, CHUNKS)]).sort_by("key")
    if not len(reused):  # The receipts may have been lost along with the shards.
        bad += lost_files(build)
    if bad:
        mend_versions(build, chunks, bad)
    shards = distinct_files(chunks["shard"])[0]
    found = build.facts("catalog")
    is_counted = build.facts("shards").get("_start") == found["_start"]  # This step has run since that catalog.
    encoded = len({*new["key"].to_pylist(), *([] if is_counted else found["_encoded"])})
    facts = {
        "_start": found["_start"],
        "encoded": encoded,
        "reused": len(units) - encoded,
        "shards": len(shards),
        "bytes": sum(shard.size for shard in shards),
    }
    places = [chunks["key"], chunks["error"], pc.struct_field(chunks["record_file"], "path")]
    write(chunks)
    return Output(facts, text_digest(places))


STEP = TableStep(
    name="shards",
    description="Encoded arrays, a row per chunk. Only new or changed units are encoded.",
    upstream=catalog.STEP,
    checks=(),
    compute=_compute,
    looks_outside=True,
)
