"""Packs encoded chunks into shards."""

import uuid
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any

import pyarrow as pa

from pipeline.store.arrays import Arrays, ArrayWriter
from pipeline.store.atomic import write_table
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Layout
from pipeline.store.records import VERDICTS
from pipeline.store.tables import numbers

SHARD_BYTES = 128 << 20

Row = dict[str, Any]
"""Of the chunk table."""


class Packer:
    """A shard holds many units, since a process gets only some 65,000 mappings. Its records lie beside it."""

    def __init__(self, folder: DatasetFolder) -> None:
        folder.files.forget_unsent("shards")
        self._folder, self._shards = folder, [_Shard(folder)]
        self._pool, self._closing = ThreadPoolExecutor(1), list[Future[None]]()

    def add(self, key: str, records: pa.Table, arrays: Arrays) -> Row:
        """Returns the chunk's row, which is complete after `close`."""
        layouts = {name: Layout.of(array) for name, array in arrays.items()}
        size = records.get_total_buffer_size() + sum(array.nbytes for array in arrays.values())
        if not self._shards[-1].takes(layouts, size):
            self._wait()  # A full shard is flushed and hashed while the next fills.
            self._closing.append(self._pool.submit(self._shards[-1].close))
            self._shards.append(_Shard(self._folder))
        return self._shards[-1].add(key, records, arrays, layouts, size)

    def _wait(self) -> None:
        while self._closing:
            self._closing.pop().result()

    def close(self, wanted: list[Row]) -> None:
        """Keeps the files of these rows. A large unit that fails near its end has filled shards of its own."""
        with self._pool:
            self._shards[-1].close()
            self._wait()
        named = {row[column]["path"] for row in wanted for column in ("shard", "record_file") if column in row}
        if unused := [name for shard in self._shards for name in shard.files if name not in named]:
            self._folder.files.delete(unused)


class _Shard:
    def __init__(self, folder: DatasetFolder) -> None:
        self._folder, self._name, self.files = folder, f"shards/{uuid.uuid4().hex[:16]}", list[str]()
        self._writer: ArrayWriter | None = None
        self._layouts: dict[str, Layout] = {}
        self._rows: list[Row] = []
        self._records: list[pa.Table] = []
        self._size = self._count = 0

    def takes(self, layouts: dict[str, Layout], size: int) -> bool:
        return self._size + size <= SHARD_BYTES and (not (layouts and self._layouts) or layouts == self._layouts)

    def add(self, key: str, records: pa.Table, arrays: Arrays, layouts: dict[str, Layout], size: int) -> Row:
        if arrays:
            self._writer = self._writer or ArrayWriter(self._folder.files.local / f"{self._name}.parquet")
            self._writer.add(arrays)
            self._layouts = layouts
        row = {
            "key": key,
            "records": len(records),
            "samples": int(numbers(records["samples"]).sum()),
            "first_record": self._count,
            "arrays": [{"name": n, "rows": len(arrays[n]), **layouts[n]._asdict()} for n in sorted(arrays)],
        }
        self._rows.append(row)
        self._records.append(records)
        self._size, self._count = self._size + size, self._count + len(records)
        return row

    def close(self) -> None:
        if self._writer:
            offsets = self._writer.close()
            shard, rows = self._keep(f"{self._name}.parquet"), (row for row in self._rows if row["arrays"])
            for row, places, pieces in zip(rows, offsets, self._writer.pieces, strict=True):
                row.update(shard=shard, pieces=pieces)
                for array in row["arrays"]:
                    array["offset"] = places[array["name"]]
        if self._rows:
            alike = groupby(self._records, lambda table: table.schema)
            name, records = f"{self._name}.records.parquet", pa.concat_tables(_joined([*run]) for _, run in alike)
            write_table(self._folder.files.local / name, _strict(records))
            record_file = self._keep(name)
            for row in self._rows:
                row["record_file"] = record_file
        self._records.clear()

    def _keep(self, name: str) -> Row:
        self.files.append(name)
        return self._folder.keep(name)._asdict()


def _joined(tables: list[pa.Table]) -> pa.Table:
    table = pa.concat_tables(tables)
    table = table.combine_chunks() if len(table) < 100 * len(tables) else table
    for name in VERDICTS:
        table = table.set_column(table.schema.get_field_index(name), name, table[name].dictionary_encode())
    return table


def _strict(table: pa.Table) -> pa.Table:
    """Parquet writes a column that may not hold nulls in two thirds of the time."""
    fields = [each.with_nullable(bool(column.null_count)) for each, column in zip(table.schema, table, strict=True)]
    return pa.table(table.columns, schema=pa.schema(fields))
