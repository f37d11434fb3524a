"""One block of rows as a chunk."""

from collections.abc import Mapping
from itertools import filterfalse
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.recipes.protocol import Chunk, Records
from pipeline.recipes.table.cells import Cells, Coded, as_text
from pipeline.recipes.table.numbers import Floats
from pipeline.recipes.table.options import TableOptions
from pipeline.recipes.table.probe import Tally
from pipeline.recipes.table.rounding import rounded
from pipeline.recipes.table.schema import Probe, Schema, parses_as, spellings, way_of
from pipeline.recipes.table.snapshots import left_out
from pipeline.recipes.tabular.rows import Rows
from pipeline.recipes.verdicts import Verdicts
from pipeline.store.fields import MISSING, Fields
from pipeline.store.hashing import hash_keys, hash_text, mix, present
from pipeline.store.tables import as_arrow, coded, distinct, numbers, unpadded

_LARGEST = float(np.finfo(np.float32).max)


def key_kinds(schema: Schema) -> tuple[str, ...]:
    """Changing `row` would move rows. So `rounded` joins a row to a copy that is rounded or lacks leading zeros, and
    `shared` to one that lacks some columns. `layout` says which columns its file lacks, and joins nothing."""
    names = [schema["id"]] if schema["id"] else schema["numeric"] + schema["categorical"]
    is_rounded = any("rounded" in schema["columns"][name] for name in names)
    return ("row", *["rounded"] * is_rounded, *["shared", "layout"] * bool(left_out(schema)))


class FileEncoder:
    def __init__(self, schema: Schema, options: TableOptions, probe: Tally, fields: Fields) -> None:
        self.schema, self.options, self.fields = schema, options, fields
        self.spelling = spellings(schema, probe := Probe(probe))
        self.ways = {
            name: way_of(probe, self.spelling[name], column, options) if self.spelling[name] else "."
            for name, column in schema["columns"].items()
            if column["kind"] != "text"
        }

    def suits(self, probe: Tally) -> bool:
        """Whether these rows' columns are of the schema's kinds."""
        found = ((probe["columns"].get(self.spelling[name]), self.schema["columns"][name]) for name in self.ways)
        return all(parses_as(tally, column["kind"]) for tally, column in found if tally)

    def encode(self, rows: Rows, cells: Mapping[str, Cells]) -> Chunk:
        schema, block = self.schema, _Block(self, rows, cells)
        verdicts, numeric, categorical = block.verdicts, schema["numeric"], schema["categorical"]
        for name in filter(
            self.ways.__contains__, [*numeric, *schema.get("timed", ()), schema["weight"], schema["label"]]
        ):
            block.check(name)
        weights = block.values(schema["weight"]) if schema["weight"] else np.ones(rows.size)
        block.fail(weights < 0, "negative weight", schema["weight"])
        if schema["weight"]:
            verdicts.reject(
                ~block.cells(schema["weight"]).filled, "failed", f"no weight: {schema['weight']!r} is empty"
            )
        ids, keys = block.identities()
        if name := schema["label"]:
            absent = ~block.cells(name).filled if name in self.ways else numbers(block.cells(name).text.is_null())
            verdicts.reject(absent, "excluded", f"no label: {name!r} is empty")
        for row, reason in rows.broken.items():
            verdicts.reject(np.array([row]), "failed", reason)
        verdicts.reject(np.array(rows.totals), "excluded", "totals: the row sums up the others")
        kept = verdicts.are("kept")
        chosen: Any = slice(None) if kept.all() else kept
        arrays: dict[str, Any] = {
            "labels": block.labels(kept),
            "weights": weights[chosen, None].astype(self.fields["weights"].layout.dtype),
        }
        if numeric:
            wide = [name for name in numeric if schema["columns"][name]["wide"]]
            columns = np.empty((len(numeric) + len(wide), int(kept.sum())), np.float32)
            for at, name in enumerate(numeric):
                columns[at] = block.values(name)[chosen]
            for at, name in enumerate(wide, len(numeric)):
                columns[at] = block.values(name)[chosen] - columns[numeric.index(name)]
            arrays["features"] = np.ascontiguousarray(columns.T)
        if categorical:
            arrays["categories"] = pa.table({name: block.filled_in(name, chosen) for name in categorical})
        return Chunk(Records(ids, verdicts, keys, {name: block.metadata(name) for name in self.spelling}), arrays)


class _Block:
    def __init__(self, file: FileEncoder, rows: Rows, cells: Mapping[str, Cells]) -> None:
        self._file, self._rows, self._schema = file, rows, file.schema
        self.verdicts = Verdicts(rows.size)
        self._cells = {name: cells[own] for name, own in file.spelling.items() if own in cells}
        self._values: dict[str, Floats] = {}

    def cells(self, name: str) -> Cells:
        if name not in self._cells:
            self._cells[name] = Cells(pa.nulls(self._rows.size, pa.string()), ())
        return self._cells[name]

    def values(self, name: str) -> Floats:
        if name not in self._values:
            self._values[name] = self.cells(name).read(self._file.ways[name])
        return self._values[name]

    def fail(self, rows: Any, kind: str, name: str) -> None:
        if rows.any():
            cells = self.cells(name).text.filter(rows).to_pylist()
            self.verdicts.reject(rows, "failed", [f"{kind}: {name!r} is {str(cell)[:60]!r}" for cell in cells])

    def check(self, name: str) -> None:
        values = self.values(name)
        if len(values) and not -_LARGEST <= values.min() <= values.max() <= _LARGEST:
            self.fail(np.abs(values) > _LARGEST, "infinity", name)
            kind = self._schema["columns"][name]["kind"]
            self.fail(np.isnan(values) & self.cells(name).filled, f"not a {kind}", name)

    def category(self, name: str) -> pa.Array:
        column, text = self._schema["columns"][name], self.cells(name).text
        if "by_value" in column:
            written = self.metadata(name).cast(pa.timestamp("us")).cast(pa.string())
            return pc.coalesce(pc.replace_substring_regex(written, r"( 00:00:00)?\.000000$", ""), text)
        if column["kind"] == "number" and not column["long"]:
            return pc.coalesce(as_text(self.values(name)), text)
        return pc.ascii_lower(text) if column["kind"] == "boolean" else text

    def categories(self, name: str) -> Coded:
        is_text = self._schema["columns"][name]["kind"] == "text"
        return self.cells(name).texts if is_text else distinct(self.category(name))

    def filled_in(self, name: str, rows: Any) -> pa.Array:
        values, codes = self.categories(name)
        unique, places = distinct(values.fill_null(MISSING))
        return coded(places.take(codes[rows]), unique)

    def labels(self, kept: Any) -> Any:
        name, form = self._schema["label"], self._schema["labels"]
        if form == "text":
            return pa.table({"labels": (self.category(name) if name else pa.repeat("", len(kept))).filter(kept)})
        values = (self.values(name) if name else np.zeros(len(kept)))[kept]
        return (values >= 0.5 if form == "threshold" else values).astype(self._file.fields["labels"].layout.dtype)

    def identities(self) -> tuple[pa.Array, dict[str, pa.Array]]:
        """Each row's id and group keys."""
        rows, schema = self._rows, self._schema
        row_numbers = as_arrow(np.arange(rows.first, rows.first + rows.size)).cast(pa.string())
        if schema["id"]:
            ids = self.category(schema["id"])
            self.verdicts.reject(numbers(ids.is_null()), "failed", f"no id: {schema['id']!r} is empty")
            names = pc.coalesce(ids, pc.binary_join_element_wise("row ", row_numbers, ""))
            return names, {kind: hash_keys(kind, ids if kind == "row" else unpadded(ids)) for kind in key_kinds(schema)}
        keys = {kind: self._layout() if kind == "layout" else self._key(kind) for kind in key_kinds(schema)}
        return row_numbers, keys

    def _layout(self) -> pa.Array:
        lacked = sorted(name for name in left_out(self._schema) if not self._file.spelling[name])
        return as_arrow(np.full(self._rows.size, hash_text(repr(lacked))))

    def _key(self, kind: str) -> pa.Array:
        """A sum, so that neither the columns' order nor a new, empty column moves a row."""
        schema, key = self._schema, np.zeros(self._rows.size, np.uint64)
        rounding, is_left_out = kind != "row", (left_out(schema) if kind == "shared" else set()).__contains__
        # Without its time, a late twin would draw early rows into val.
        for name in filterfalse(is_left_out, (*schema["numeric"], *schema.get("timed", ()))):
            values = self.values(name)
            if rounding and "rounded" in schema["columns"][name]:
                values = rounded(values.clip(-_LARGEST, _LARGEST), schema["columns"][name])
            hashes = mix((values + 0.0).view(np.uint64), schema["columns"][name]["key"])
            np.add(key, hashes, out=key, where=~absent if (absent := np.isnan(values)).any() else True)
        for name in filterfalse(is_left_out, schema["categorical"]):
            texts, codes = self.categories(name)
            texts = unpadded(texts) if rounding and "rounded" in schema["columns"][name] else texts
            key += present(hash_keys(schema["columns"][name]["key"], texts))[0].take(codes)
        return as_arrow(key)

    def metadata(self, name: str) -> pa.Array:
        column = self._schema["columns"][name]
        if column["kind"] == "text":
            return self.cells(name).text
        values = self.values(name)
        valid = ~np.isnan(values)
        if column["long"]:  # float64 would merge neighbours.
            text = self.cells(name).text
            exact = pc.if_else(pc.match_substring_regex(text, r"^-?\d+$"), text, None).cast(pa.int64())
            return pc.coalesce(exact, as_arrow(np.nan_to_num(values).astype(np.int64), np.isfinite(values)))
        if column["kind"] == "number":
            return as_arrow(values, valid)
        return as_arrow(
            np.rint(np.nan_to_num(values) * (1e6 if column["kind"] == "date" else 1)).astype(np.int64), valid
        )
