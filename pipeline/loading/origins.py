"""The records that a version's samples came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import StoreError
from pipeline.store.dataset import DatasetFolder
from pipeline.store.records import METADATA, column_named, read_records
from pipeline.store.tables import as_arrow, codes_in, numbers, or_zero, plain, read_table
from pipeline.store.version import Version


@dataclass(frozen=True)
class Origins:
    folder: DatasetFolder
    version: Version

    def ledger(self, metadata: Sequence[str]) -> pa.Table:
        table = self._read("sample_id", "split", "status", "reason", "samples", "failed_samples", "sample_reason")
        table, partly = plain(table), numbers(table["failed_samples"]) > 0
        if partly.any():
            table = table.set_column(
                3,
                "reason",
                pc.if_else(as_arrow(partly.view(np.uint8)).cast(pa.bool_()), table["sample_reason"], table["reason"]),
            )
        return self._with_metadata(table.drop_columns(["failed_samples", "sample_reason"]), metadata)

    def of_split(self, split: str, metadata: Sequence[str]) -> pa.Table:
        """The `sample_id`, `samples` and metadata of each record in which samples start, in their order."""
        table = self._read("sample_id", "samples", "split")
        rows = np.flatnonzero((codes_in(table["split"], [split]) == 0) & (numbers(table["samples"]) > 0))
        return self._with_metadata(table.drop_columns("split").take(as_arrow(rows)), metadata)

    def _read(self, *columns: str) -> pa.Table:
        return read_table(self.folder.path(self.version.records), [*columns, "chunk", "position"])

    def _with_metadata(self, table: pa.Table, names: Sequence[str]) -> pa.Table:
        chunk = np.where(numbers(table["chunk"].is_valid()), or_zero(table["chunk"]), -1)
        position, table = or_zero(table["position"]), table.drop_columns(["chunk", "position"])
        try:
            names = [column_named(name, self.version.metadata) for name in names]
        except KeyError as error:
            raise StoreError(f"In the metadata of {self.folder.root.name}, {error.args[0]}") from None
        if names:
            chunks = read_table(self.folder.path(self.version.chunks))
            columns = read_records(self.folder, chunks, chunk, position, [METADATA + name for name in names]).columns
            for name, column in zip(names, columns, strict=True):
                table = table.append_column(METADATA * (name in table.column_names) + name, column)
        return table.replace_schema_metadata()
