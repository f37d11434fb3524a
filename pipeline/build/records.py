"""A recipe's chunk as it is stored: a table of records, and arrays of numbers."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from pipeline.build.implied_keys import implied_keys, implied_kinds
from pipeline.errors import BuildError, in_bytes, suggest
from pipeline.recipes.protocol import Chunk, Recipe, Record, Records, Unit, metadata_schema
from pipeline.recipes.verdicts import STATUSES
from pipeline.store.arrays import Arrays
from pipeline.store.fields import Fields, Lookup, Scale, text_vocabularies
from pipeline.store.hashing import hash_keys, hash_values
from pipeline.store.records import DICTIONARIES, KEY, METADATA, VERDICTS
from pipeline.store.tables import CODED, as_arrow, distinct, numbers, plain

COUNTS = ("excluded_samples", "failed_samples", "cut_samples")
COLUMNS = pa.schema(
    {
        "id": pa.string(),
        **dict.fromkeys(VERDICTS, CODED),
        **dict.fromkeys(("samples", *COUNTS), pa.int32()),
    }
)
_MOST_BYTES = 2 * 10**9  # An array is one Parquet page, whose size is an int32.
_NAMES, _NO_TEXTS = COLUMNS.names, pa.nulls(0, pa.string())


def key_columns(recipe: Recipe[Any], fields: Fields) -> list[str]:
    return [KEY + kind for kind in recipe.keys or implied_kinds(fields)]


class Converter:
    def __init__(self, recipe: Recipe[Any]) -> None:
        self._recipe, self._fields = recipe, recipe.fields()
        self._metadata = metadata_schema(recipe.metadata)
        self._vocabularies = text_vocabularies(self._fields)
        keys = (pa.field(KEY + kind, pa.uint64()) for kind in dict.fromkeys(recipe.keys))
        own = plain(COLUMNS.empty_table()).schema  # The packer codes them, for a whole shard at once.
        self._row = pa.struct([*own, *keys, *(each.with_name(METADATA + each.name) for each in self._metadata)])
        self._whole = [name for name, kind in recipe.metadata.items() if kind is int]
        self._known = {"keys": recipe.keys, "metadata": self._metadata.names}

    def convert(self, unit: Unit, chunk: Chunk, first: int = 0) -> tuple[pa.Table, Arrays]:
        """`first` counts the unit's earlier records. Raises BuildError where the recipe broke the protocol."""
        records = chunk.records
        table = self._of_columns(records) if isinstance(records, Records) else self._of_rows(records)
        arrays, dictionaries = _code_text(self._fields, chunk.arrays if numbers(table["samples"]).any() else {})
        if not self._recipe.keys:
            for kind, keys in implied_keys(unit, first, table, self._fields, arrays, dictionaries).items():
                table = table.append_column(KEY + kind, pa.array(keys, pa.uint64()))
        if self._vocabularies:
            lists = [dictionaries.get(name, _NO_TEXTS) for name in self._vocabularies]
            inner = pa.ListArray.from_arrays(as_arrow(np.cumsum([0, *map(len, lists)])), pa.concat_arrays(lists))
            bounds = np.minimum(np.arange(len(table) + 1), 1) * len(lists)
            table = table.append_column(DICTIONARIES, pa.ListArray.from_arrays(as_arrow(bounds), inner))
        _check_spans(self._fields, arrays)
        for name, field in self._fields.items():
            if isinstance(field.step, Scale) and np.isinf(arrays.get(field.array, 0)).any():
                raise BuildError(f"bad array: {name!r} holds an infinity, which has no range")
        return table, arrays

    def _of_rows(self, records: Sequence[Record]) -> pa.Table:
        """In one call to Arrow, since each costs more than a small unit does."""
        for record in records:
            self._check(record)
        columns = {name: [getattr(record, name) for record in records] for name in _NAMES}
        columns["id"] = [str(record.id) for record in records]
        columns["samples"] = [record.samples if record.status == "kept" else 0 for record in records]
        kinds = self._known["keys"]
        hashes = hash_values((kind, _as_key(record.keys.get(kind))) for record in records for kind in kinds)
        columns |= {KEY + kind: hashes[at :: len(kinds)] for at, kind in enumerate(kinds)}
        metadata = ([record.metadata.get(name) for record in records] for name in self._known["metadata"])
        rows = pa.array(list(zip(*columns.values(), *metadata, strict=True)), self._row)
        return pa.Table.from_struct_array(rows)

    def _check(self, record: Record) -> None:
        if record.status not in STATUSES or record.samples < 0:
            raise BuildError(f"bad record: {record.status!r} with {record.samples} samples")
        for part, known in self._known.items():
            for name in getattr(record, part).keys() - known:
                raise BuildError(f"bad record: the recipe's `{part}` does not declare {name!r}. {suggest(name, known)}")
        for name in self._whole:
            if isinstance(value := record.metadata.get(name), float | np.floating) and value % 1:
                raise BuildError(f"bad record: the recipe's `metadata` declares {name!r} an int, and it is {value}")

    def _of_columns(self, records: Records) -> pa.Table:
        size, verdicts = len(records.ids), records.verdicts
        columns = {
            "id": records.ids,
            "status": verdicts.status,
            "reason": verdicts.reason,
            "sample_reason": pa.nulls(size, CODED),
            "samples": as_arrow(verdicts.are("kept").astype(np.int32)),
            **dict.fromkeys(COUNTS, as_arrow(np.zeros(size, np.int32))),
        }
        for kind in self._recipe.keys:
            keys = records.keys[kind]
            columns[KEY + kind] = keys if keys.type == pa.uint64() else hash_keys(kind, keys)
        return pa.table(columns | {METADATA + c.name: records.metadata[c.name].cast(c.type) for c in self._metadata})


def _as_key(value: Any) -> Any:
    """One empty cell makes pandas read a column of whole numbers as floats."""
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else int(value) if float(value).is_integer() else value
    return None if type(value).__name__ in ("NAType", "NaTType") else value


def _code_text(fields: Fields, given: Any) -> tuple[Arrays, dict[str, pa.Array]]:
    """Replaces strings by codes into one dictionary for each vocabulary."""
    steps = {f.array: f.step for f in fields.values() if isinstance(f.step, Lookup) and f.step.text}
    arrays, parts = {}, defaultdict(list)
    for name, values in given.items():
        if name not in steps:
            arrays[name] = np.atleast_1d(values)
            if arrays[name].nbytes > _MOST_BYTES:
                raise BuildError(f"bad array: {name!r} takes over {in_bytes(_MOST_BYTES)}. Yield smaller chunks")
            if arrays[name].dtype.kind not in "biuf" or not arrays[name].dtype.isnative:
                raise BuildError(f"bad array: {name!r} holds {arrays[name].dtype}. Text needs Lookup(text=True)")
            continue
        vocabularies = steps[name].names
        if isinstance(values, pa.Table):
            shape, columns = values.shape[: 1 + bool(steps[name].columns)], [c.combine_chunks() for c in values.columns]
        else:
            values = np.atleast_1d(np.asarray(values, object))
            shape, columns = values.shape, [pa.array(c, pa.string()) for c in values.reshape(-1, len(vocabularies)).T]
        arrays[name] = np.empty(shape, np.int32)
        for at, (vocabulary, column) in enumerate(zip(vocabularies, columns, strict=True)):
            if steps[name].classes and column.null_count:
                raise BuildError(f"bad array: {name!r} holds None, which is no class")
            parts[vocabulary].append((column, arrays[name].reshape(-1, len(columns))[:, at]))
    dictionaries = {}
    for vocabulary, pairs in parts.items():
        dictionaries[vocabulary], codes = distinct(pa.chunked_array([column for column, _ in pairs]))
        for column, out in pairs:
            out[:], codes = codes[: len(column)], codes[len(column) :]
    return arrays, dictionaries


def _check_spans(fields: Fields, arrays: Arrays) -> None:
    """The loader would refuse such a sample, in the middle of an epoch. Other faults are `schema_consistent`'s."""
    for name, field in fields.items():
        if (span := field.span) and field.array in arrays and (starts := arrays.get(span.start, np.zeros(0))).size:
            first, end, rows = (
                starts.min() + span.offset,
                starts.max() + span.offset + span.extent,
                len(arrays[field.array]),
            )
            if first < 0 or end > rows:
                raise BuildError(f"bad span: {name!r} takes rows {first} to {end} of {field.array!r}, which has {rows}")
