"""The `table` recipe: a record is a row, and so is a sample."""

import re
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from pipeline.errors import ConfigError, count, listing
from pipeline.recipes.protocol import Chunk, Excluded, Failed, OnePass, Recipe, Unit
from pipeline.recipes.source import Source
from pipeline.recipes.table.cells import cells_of
from pipeline.recipes.table.encoding import FileEncoder, key_kinds
from pipeline.recipes.table.options import TableOptions
from pipeline.recipes.table.partitions import partition_of, with_partition
from pipeline.recipes.table.probe import Tally, combine, probe_block, probe_file
from pipeline.recipes.table.roles import column_of, vocabulary_of
from pipeline.recipes.table.schema import Probe, merge_probes, unlabelled
from pipeline.recipes.table.snapshots import where_telling
from pipeline.recipes.table.spelling import same_booleans, same_dates, same_numbers, same_times
from pipeline.recipes.table.totals import without_totals
from pipeline.recipes.tabular.formats import ENDINGS, ending_of, read_rows, starts_with
from pipeline.recipes.tabular.rows import NoColumn, Rows, Wanted
from pipeline.store.fields import Field, Lookup, Scale
from pipeline.store.records import fold
from pipeline.threads import one_ahead, threaded

_OTHER_TABLE = re.compile(r"(?i)\.(data?|tab|test|txt)$|(^|/)(\d+_\d+|part-[^./]+)$")  # Hive's have no ending.
_TYPES: dict[str, type] = {"text": str, "number": float, "date": datetime, "boolean": bool}
# A byte a row is likelier to stay in the CPU's cache.
_LABELS = {
    "quantity": Field("labels", "float32", target=True),
    "threshold": Field(
        "labels", "int64", target=True, step=Lookup("labels", classes=True, always=(0, 1)), stored="int8"
    ),
    "whole": Field("labels", "int64", target=True, step=Lookup("labels", classes=True)),
    "text": Field("labels", "int64", target=True, step=Lookup("labels", text=True, classes=True)),
}


class Table(Recipe[TableOptions], OnePass):
    Options = TableOptions
    revision = 7
    keeps_order = True
    flat = True
    unkeyed = ("named_in_split", "grouped", "timed", "duplicates")

    def units(self, source: Source) -> Iterable[Unit]:
        source.passed_over.update(file for file in source.files if _OTHER_TABLE.search(file.name))
        for file in source.named_or_ending(*ENDINGS):
            yield Unit(
                file.name,
                {ending_of(file.name): file},
                partition_of(file.name) or None,
                prefix="" if self.options.id and not self.serving else f"{file.name}:",
                bulk=True,
            )

    def _read(self, unit: Unit, only_start: bool = False) -> Iterator[Rows]:
        ((ending, file),) = unit.files.items()
        columns = self.schema["numeric"] + self.schema["categorical"] if self.serving else [self.options.label]
        wanted, partition = Wanted(columns, self.options.sheet, only_start), unit.data or {}
        if wanted.is_in(partition) and not starts_with(file.path, ending, wanted):
            wanted = replace(wanted, columns=())
        blocks = read_rows(file.path, ending, wanted)
        if not (self.serving and ending in (".json", ".parquet")):  # A caller's row may well start with "Total".
            blocks = map(without_totals, blocks)
        return (with_partition(rows, partition) for rows in blocks)

    def probe(self, unit: Unit) -> Any:
        return self._probe(self._read(unit))

    def glance(self, unit: Unit) -> Any:
        return self._probe(islice(self._read(unit, only_start=True), 1))

    def _probe(self, blocks: Iterable[Rows]) -> Any:
        try:
            return probe_file(blocks, self.options)
        except NoColumn as error:
            return {"lacks": str(error)}

    def merge(self, probes: Mapping[str, Any]) -> Any:
        if tables := {name: probe for name, probe in probes.items() if "lacks" not in probe}:
            return merge_probes(tables, self.options)
        name, probe = next(iter(probes.items()))
        raise ConfigError(f"options.label: {name}{probe['lacks'].removeprefix('no such column: it')}")

    def narrowed(self, columns: Collection[str]) -> Any:
        known = {fold(column_of(name)) for name in columns}
        return self.schema | {
            kind: [n for n in self.schema[kind] if fold(n) in known] for kind in ("numeric", "categorical")
        }

    def fields(self) -> dict[str, Field]:
        numeric, fields = tuple(self.schema["numeric"]), {}
        if numeric:
            wide = tuple(name for name in numeric if self.schema["columns"][name]["wide"])
            fields["features"] = Field(
                "features", "float32", (len(numeric),), step=Scale(numeric, self.options.scale, wide)
            )
        if coded := tuple(map(vocabulary_of, self.schema["categorical"])):
            fields["categories"] = Field("categories", "int64", (len(coded),), step=Lookup(coded, text=True))
        return {
            **fields,
            "labels": _LABELS[self.schema["labels"]],
            "weights": Field("weights", "float32", (1,), target=True, stored=None if self.schema["weight"] else "int8"),
        }

    def encode(self, unit: Unit) -> Iterator[Chunk]:
        if "lacks" in unit.probe:
            raise Failed(unit.probe["lacks"])
        schema = unlabelled(self.schema, Probe(unit.probe), self.options) if self.serving else self.schema
        encoder, empty = FileEncoder(schema, self.options, unit.probe, self.fields()), True

        def work(rows: Rows) -> Chunk:
            return encoder.encode(rows, cells_of(rows, self.options))

        for chunk in threaded(work, one_ahead(rows for rows in self._read(unit) if rows.size), pa.cpu_count()):
            empty = False
            yield chunk
        if empty:
            raise Excluded("no rows: the file has only its header")

    def encode_probing(self, unit: Unit) -> Generator[Chunk, None, tuple[Any, bool]]:
        encoder, total, whole = FileEncoder(self.schema, self.options, unit.probe, self.fields()), Tally(), True

        def work(rows: Rows) -> tuple[Tally, list[Chunk] | None]:
            cells = cells_of(rows, self.options)
            tally = probe_block(rows, cells, self.options)
            if not (whole and encoder.suits(tally)):  # The guess is likely wrong, and each row would need a reason.
                return tally, None
            with np.errstate(all="ignore"):  # Under a wrong guess, a value may not fit its type.
                return tally, [encoder.encode(rows, cells)] if rows.size else []

        for tally, chunks in threaded(work, one_ahead(self._read(unit)), pa.cpu_count()):
            total, whole = combine(total, tally), whole and chunks is not None
            yield from chunks or ()
        final = FileEncoder(self.schema, self.options, total, self.fields())
        return total, whole and (final.spelling, final.ways) == (encoder.spelling, encoder.ways)

    @property
    def keys(self) -> Sequence[str]:  # type: ignore[override]
        return key_kinds(self.schema) if self.schema else ("row",)

    @property
    def metadata(self) -> Mapping[str, type]:
        return {name: int if each["long"] else _TYPES[each["kind"]] for name, each in self.schema["columns"].items()}

    @property
    def duplicates(self) -> Literal["fail", "first", "last", "impossible"]:
        return self.options.duplicates if self.options.id and not self.serving else "impossible"

    def joining(self, keys: dict[str, pa.ChunkedArray], units: Callable[[], pa.ChunkedArray]) -> None:
        if "shared" in keys:
            keys["shared"] = where_telling(keys["shared"], keys["row"], keys.pop("layout"))
            # The first kind places a group. Older rows mostly lack the columns, and so stay.
            for kind in [kind for kind in keys if kind != "shared"]:
                keys[kind] = keys.pop(kind)

    def respelt(self, vocabulary: str, old: Sequence[str], new: Sequence[str]) -> dict[str, str]:
        name = self.schema["label"] if vocabulary == "labels" else column_of(vocabulary)
        if self.schema["columns"].get(name, {}).get("kind") != "date":
            return same_numbers(old, new) | same_booleans(old, new) | same_times(old)
        return same_dates(old, new, self.options.date_order)

    def holds_classes(self, column: str) -> bool:
        label = [self.options.label] if super().holds_classes(column) else []
        return fold(column) in map(fold, (*label, *self.options.categorical))

    def to_keep_labels(self, as_classes: bool) -> str | None:
        return None if self.options.task else f"`task: {'multiclass' if as_classes else 'regression'}`"

    def describe(self) -> dict[str, str]:
        schema = self.schema
        columns = {
            kind: f"{count(len(schema[kind]), 'column')}: {listing(schema[kind], 8)}"
            for kind in ("numeric", "categorical")
            if schema[kind]
        }
        used = {schema[role] for role in ("label", "id", "weight")} | {*schema["numeric"], *schema["categorical"]}
        in_split = set(map(fold, self.options.named_in_split))
        aside = (name for name, each in schema["columns"].items() if "folder" in each or fold(name) in in_split)
        if unused := [name for name in aside if name not in used]:
            columns["no features"] = f"{listing(unused, 8)}, unless `options.features` names them"
        return {"task": f"{schema['task']}, on {schema['label']}", **columns}
