"""Packs encoded chunks into shards."""

import uuid
from typing import Any

import pyarrow as pa

from pipeline.store.arrays import Arrays, ArrayWriter
from pipeline.store.atomic import write_table
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Layout
from pipeline.store.tables import numbers

SHARD_BYTES = 128 << 20

Row = dict[str, Any]
"""Of the chunk table."""


class Packer:
    """A shard holds many units, since a process gets only some 65,000 mappings. Its records lie beside it."""

    def __init__(self, folder: DatasetFolder) -> None:
        self._folder = folder
        self._begin()

    def _begin(self) -> None:
        self._name = f"shards/{uuid.uuid4().hex[:16]}"
        self._writer: ArrayWriter | None = None
        self._layouts: dict[str, Layout] = {}
        self._rows: list[Row] = []
        self._records: list[pa.Table] = []
        self._size = self._count = 0

    def add(self, key: str, records: pa.Table, arrays: Arrays) -> Row:
        """Returns the chunk's row, which is complete after `close`."""
        layouts = {name: Layout.of(array) for name, array in arrays.items()}
        size = records.get_total_buffer_size() + sum(array.nbytes for array in arrays.values())
        if self._size + size > SHARD_BYTES or (layouts and self._layouts and layouts != self._layouts):
            self.close()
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
        """Finishes the current shard."""
        if self._writer:
            offsets = self._writer.close()
            shard, rows = self._folder.keep(f"{self._name}.parquet")._asdict(), (r for r in self._rows if r["arrays"])
            for row, places, pieces in zip(rows, offsets, self._writer.pieces, strict=True):
                row.update(shard=shard, pieces=pieces)
                for array in row["arrays"]:
                    array["offset"] = places[array["name"]]
        if self._rows:
            name, records = f"{self._name}.records.parquet", pa.concat_tables(self._records)
            write_table(
                self._folder.files.local / name,
                records.combine_chunks() if len(records) < 100 * len(self._records) else records,
            )
            record_file = self._folder.keep(name)._asdict()
            for row in self._rows:
                row["record_file"] = record_file
        self._begin()
