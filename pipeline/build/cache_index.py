"""`cache_index`: a row per record, in the order that an unshuffled loader follows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import shards
from pipeline.build.context import Build
from pipeline.build.integrity import damaged
from pipeline.build.records import KEY, METADATA, hash_keys, records_table
from pipeline.build.runs import expand, offsets
from pipeline.build.step import Check, Outcome, Output, TableStep, Verdict
from pipeline.errors import StoreError, count, listing
from pipeline.recipes.protocol import Record
from pipeline.store.chunks import distinct_files, stored_files
from pipeline.store.fields import Layout, layouts
from pipeline.store.packer import Row
from pipeline.store.tables import distinct, numbers, read_table


def _stored_records(build: Build, units: pa.Table, chunks: pa.Table) -> Iterator[pa.Table]:
    """The records of each unit, with their places. Units that have one key share their chunks."""
    keys, key_of_chunk = distinct(chunks["key"])
    key_of_unit = numbers(pc.index_in(units["key"], keys))
    per_key = np.bincount(key_of_chunk, minlength=len(keys))
    chunk = expand(offsets(per_key)[key_of_unit], per_key[key_of_unit])
    unit = np.repeat(np.arange(len(units)), per_key[key_of_unit])
    files, file_of_chunk = distinct_files(chunks["record_file"])
    sizes, firsts = numbers(chunks["records"]), numbers(chunks["first_record"].fill_null(0))
    for number, file in enumerate(files):
        here = np.flatnonzero(file_of_chunk[chunk] == number)
        counts = sizes[chunk[here]]
        records = read_table(build.folder.path(file)).take(expand(firsts[chunk[here]], counts))
        before = offsets(numbers(records["samples"]))
        first_sample = before - before[np.repeat(offsets(counts), counts)]
        places = [np.repeat(unit[here], counts), np.repeat(chunk[here], counts), first_sample]
        yield _placed(records, *places)
    failed = np.flatnonzero(file_of_chunk[chunk] < 0)
    ids = [names or [""] for names in units["ids"].take(unit[failed]).to_pylist()]
    errors = chunks["error"].take(chunk[failed]).to_pylist()
    rows = [Record(name, 0, "failed", error) for names, error in zip(ids, errors, strict=True) for name in names]
    failed = np.repeat(failed, [len(names) for names in ids]) if ids else failed
    yield _placed(records_table(build.recipe, rows), unit[failed], chunk[failed], np.zeros_like(failed))


def _placed(records: pa.Table, *places: object) -> pa.Table:
    for name, values in zip(("unit", "chunk", "first_sample"), places, strict=True):
        records = records.append_column(name, pa.array(values, pa.int64()))
    return records


def _compute(build: Build) -> Output:
    units, chunks = build.table("catalog", "unit", "key", "prefix", "ids"), build.table("shards")
    records = pa.concat_tables(_stored_records(build, units, chunks))
    unit, names = records["unit"], units["unit"]
    joined = pc.binary_join_element_wise(units["prefix"].take(unit), records["id"], "")
    columns = {
        "sample_id": pc.if_else(pc.equal(records["id"], ""), names.take(unit), joined),
        "unit": names.take(unit),
        "shard_path": pc.struct_field(chunks["shard"], "path").take(records["chunk"]),
        "valid": pc.equal(records["status"], "kept"),
        "error": records["reason"],
    }
    for name in records.drop_columns(["id", "unit", "reason"]).column_names:
        columns[name.removeprefix(METADATA)] = records[name]
    if build.recipe.unit_is_group:
        columns[KEY + "unit"] = hash_keys("unit", names.to_pylist()).take(unit)
    index = pa.table(columns).sort_by("sample_id")
    return Output(index, {"records": len(index), "samples": int(numbers(index["samples"]).sum())})


class _Step(TableStep):
    def run(self, build: Build) -> Outcome:
        try:
            return super().run(build)
        except StoreError:
            # Without its record files there is no table to make. The check says which are damaged.
            if (verdict := shards_intact.judge(build)).passed:
                raise
            return Outcome(None, build.table_path(self.name), 0, {}, {shards_intact.name: verdict})


def _differences(expected: dict[str, Layout], per_sample: set[str], chunk: Row) -> Iterator[str]:
    actual = {array["name"]: array for array in chunk["arrays"]}
    for name in sorted(expected.keys() | actual.keys()):
        if name not in actual:
            yield f"field {name!r} is missing; expected {expected[name].dtype} {list(expected[name].shape)}"
        elif name not in expected:
            yield f"field {name!r} is unexpected; expected only {listing(sorted(expected), 20)}"
        elif actual[name]["dtype"] != expected[name].dtype:
            yield f"field {name!r} has dtype {actual[name]['dtype']}, expected {expected[name].dtype}"
        elif tuple(actual[name]["shape"]) != expected[name].shape:
            yield f"field {name!r} has shape {actual[name]['shape']}, expected {list(expected[name].shape)}"
        elif name in per_sample and actual[name]["rows"] != chunk["samples"]:
            yield f"field {name!r} has {actual[name]['rows']:,} rows, expected {chunk['samples']:,}, one a sample"


@Check
def schema_consistent(build: Build) -> Verdict:
    """Every record has the same fields, by name and in any order, with the same dtypes and shapes."""
    expected = layouts(build.fields)
    per_sample = {field.span.start if field.span else field.array for field in build.fields.values()}
    found = {
        number: differences
        for number, chunk in enumerate(build.table("shards", "samples", "arrays").to_pylist())
        if chunk["samples"] and (differences := list(_differences(expected, per_sample, chunk)))
    }
    if not found:
        return Verdict(True, f"Every record has the {count(len(build.fields), 'declared field')}.")
    index = build.table("cache_index", "sample_id", "chunk", "valid")
    index = index.filter(pc.and_(index["valid"], pc.is_in(index["chunk"], pa.array(list(found)))))
    lines = [f"{row['sample_id']}: {'; '.join(found[row['chunk']])}" for row in index.slice(0, 5).to_pylist()]
    return Verdict(False, "Fields differ between records:\n" + listing(lines, total=len(index), separator="\n"))


@Check
def shards_intact(build: Build) -> Verdict:
    """Every shard is there, at its full size, and matches its checksum."""
    files = stored_files(build.table("shards", "shard", "record_file"))
    if lines := [f"{path} {problem}" for path, problem in damaged(build, files).items()]:
        advice = f"\nMaterialize {build.name}/shards, which encodes their units again."
        return Verdict(False, listing(lines, separator="\n") + advice)
    return Verdict(True, f"{count(len(files), 'file')} match their checksums.")


STEP = _Step(
    name="cache_index",
    description="A row per record: its shard, validity, error, sample count, group keys and metadata.",
    upstream=shards.STEP,
    checks=(schema_consistent, shards_intact),
    compute=_compute,
)
