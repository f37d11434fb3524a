"""`cache_index`: a row per record, in the order that an unshuffled loader follows."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build import shards
from pipeline.build.context import Build
from pipeline.build.duplicates import settle_duplicates
from pipeline.build.integrity import damaged
from pipeline.build.limits import check_ids, check_records
from pipeline.build.records import COLUMNS, COUNTS, key_columns
from pipeline.build.stamps import parts
from pipeline.build.step import Check, Outcome, Output, TableStep, Verdict, Write
from pipeline.errors import StoreError, count, listing
from pipeline.recipes.verdicts import Verdicts
from pipeline.store.chunks import distinct_files, stored_files
from pipeline.store.fields import Layout, layouts, packing
from pipeline.store.hashing import hash_keys
from pipeline.store.packer import Row
from pipeline.store.records import KEY, record_reader
from pipeline.store.runs import expand, offsets
from pipeline.store.tables import as_arrow, coded, distinct, numbers, or_else, sparing, table_from

# Of metadata that is copied here for people to see. The pipeline reads it on demand.
_MOST_CELLS, _MOST_BYTES = 1_000_000, 32 << 20


def _places(units: pa.Table, chunks: pa.Table) -> tuple[Any, Any, Any]:
    """The unit, chunk and position of each record. Units that have one key share their chunks."""
    keys, key_of_chunk = distinct(chunks["key"])
    key_of_unit = numbers(pc.index_in(units["key"], keys))
    per_key = np.bincount(key_of_chunk, minlength=len(keys))
    chunk = expand(offsets(per_key)[key_of_unit], per_key[key_of_unit])
    unit = np.repeat(np.arange(len(units)), per_key[key_of_unit])
    known_ids = np.maximum(numbers(pc.list_value_length(units["ids"])), 1)
    sizes = np.where(numbers(chunks["error"].is_valid())[chunk], known_ids[unit], numbers(chunks["records"])[chunk])
    check_records(int(sizes.sum()))
    units_of, chunks_of, firsts = (np.repeat(each.astype(np.int32), sizes) for each in (unit, chunk, offsets(sizes)))
    return units_of, chunks_of, np.subtract(np.arange(len(firsts), dtype=np.int32), firsts, out=firsts)


def _own_ids(ids: pa.ChunkedArray, units: pa.Table, unit: Any, position: Any) -> pa.ChunkedArray:
    """Within their units. Empty for a record that is a whole unit."""
    if not ids.null_count:
        return ids
    lost = numbers(ids.is_null())  # The records of units that failed as a whole.
    known = zip(units["ids"].take(unit[lost]).to_pylist(), position[lost], strict=True)
    return pc.replace_with_mask(ids, lost, pa.array([names[at] if names else "" for names, at in known]))


def _sample_ids(own: pa.ChunkedArray, units: pa.Table, unit: Any, rows: slice) -> pa.ChunkedArray:
    own, unit, prefixes = own[rows], unit[rows], units["prefix"]
    if len(unit) and unit[0] == unit[-1]:  # Several times as fast.
        ids = pc.binary_replace_slice(own, 0, 0, prefixes[unit[0]].as_py())
    else:
        ids = pc.binary_join_element_wise(prefixes.take(unit), own, "")
    return pc.if_else(whole, units["unit"].take(unit), ids) if (whole := _is_whole(own)).any() else ids


def _is_whole(own: pa.ChunkedArray) -> Any:
    return numbers(pc.equal(own, ""))


def _id_bytes(own: pa.ChunkedArray, units: pa.Table, unit: Any) -> int:
    """Before they are joined, which past the limit would fail."""
    records = np.diff(np.searchsorted(unit, np.arange(len(units) + 1, dtype=unit.dtype)))
    return int(own.nbytes - 4 * len(own) + records @ numbers(pc.binary_length(units["prefix"])))


def _first_rows(samples: Any, position: Any) -> Any:
    """Of each record, within its chunk."""
    first_row = np.cumsum(samples, dtype=np.int32)  # It may wrap, and then wraps back.
    first_row -= samples
    starts = np.flatnonzero(position == 0)
    first_row -= np.repeat(first_row[starts], np.diff(starts, append=len(position)))
    return first_row


def _compute(build: Build, write: Write) -> Output:
    """Reads a column at a time, and joins ids as it writes them, since this sets the peak of a build's memory."""
    recipe, chunks = build.recipe, build.table("shards")
    units = build.table("catalog", "unit", "key", "prefix", "ids", "bulk").combine_chunks()
    unit, chunk, position = _places(units, chunks)
    read = record_reader(build.folder, chunks, chunk, position)

    def column(name: str) -> pa.ChunkedArray:
        return read([name])[0].cast(COLUMNS.field(name).type if name in COLUMNS.names else pa.uint64())

    verdicts, names = Verdicts.of(column("status"), column("reason")), coded(unit, units["unit"].combine_chunks())
    lost = np.flatnonzero(numbers(chunks["error"].is_valid())[chunk])
    verdicts.reject(lost, "failed", chunks["error"].take(as_arrow(chunk[lost])))
    own = _own_ids(column("id"), units, unit, position)
    check_ids(_id_bytes(own, units, unit))
    ids: Callable[[slice], pa.ChunkedArray] = partial(_sample_ids, own, units, unit)
    failed = np.flatnonzero(verdicts.are("failed"))
    unreadable = failed[numbers(units["bulk"])[unit[failed]] & _is_whole(own)[failed]]
    counts = {name: sparing(or_else(column(name), 0)) for name in ("samples", *COUNTS)}
    first_row = _first_rows(counts["samples"], position)
    if recipe.duplicates != "impossible":
        turns = pc.index_in(units["unit"], pa.array(build.facts("catalog").get("_precedence", []), pa.string()))
        ids = settle_duplicates(recipe.duplicates, ids(slice(None)), names, or_else(turns, 0), verdicts).__getitem__
    rows = counts["samples"] * verdicts.are("kept")
    sequences = packing(build.fields)
    counts["samples"] = -(-rows // sequences[1]) if sequences else rows
    shard_paths = pc.struct_field(chunks["shard"], "path").combine_chunks().dictionary_encode()
    columns = {
        "unit": names,
        "shard_path": coded(or_else(shard_paths.indices, -1)[chunk], shard_paths.dictionary),
        "valid": verdicts.are("kept"),
        "error": verdicts.reason,
        "status": verdicts.status,
        **counts,
        "sample_reason": column("sample_reason"),
        "chunk": chunk,
        "position": position,
        "first_row": first_row,
        "rows": rows,
        **{name: column(name) for name in key_columns(recipe, build.fields)},
    }
    if recipe.unit_is_group:
        columns[KEY + "unit"] = hash_keys("unit", units["unit"]).take(unit)
    stored = sum(file.size for file in distinct_files(chunks["record_file"])[0])
    if len(own) * len(build.metadata) <= _MOST_CELLS and stored <= _MOST_BYTES:
        for name, values in build.read_metadata(build.metadata.names, as_arrow(chunk), as_arrow(position)).items():
            columns[f"metadata.{name}" if name in ("sample_id", *columns) or name.startswith(KEY) else name] = values
    index = table_from(columns)
    for part in parts(len(index)) if recipe.keeps_order else [slice(None)]:
        table = index[part].add_column(0, "sample_id", ids(part))
        write(table if recipe.keeps_order else table.sort_by("sample_id"))
    facts = {
        "records": len(index),
        "samples": int(counts["samples"].sum()),
        "_keys": key_columns(recipe, build.fields) + [KEY + "unit"] * recipe.unit_is_group,
        "_unreadable": [ids(slice(row, row + 1))[0].as_py() for row in unreadable.tolist()],
    }
    return Output(facts)


class _Step(TableStep):
    def run(self, build: Build) -> Outcome:
        try:
            return super().run(build)
        except StoreError:
            # Without its record files there is no table to make. The check says which are damaged.
            if (verdict := shards_intact.judge(build)).passed:
                raise
            return Outcome(
                None, build.table_path(self.name), 0, {}, self.remember(build, {shards_intact.name: verdict})
            )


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
