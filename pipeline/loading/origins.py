"""The records that a version's samples came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import StoreError, as_declared
from pipeline.store.dataset import DatasetFolder
from pipeline.store.records import METADATA, column_named, record_reader
from pipeline.store.runs import Whole
from pipeline.store.tables import as_arrow, codes_in, numbers, or_else, plain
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
                pc.if_else(as_arrow(partly), table["sample_reason"], table["reason"]),
            )
        return self._with_metadata(table.drop_columns(["failed_samples", "sample_reason"]), metadata)

    def of_split(self, split: str, metadata: Sequence[str]) -> pa.Table:
        """The `sample_id`, `samples` and metadata of each record in which samples start, in their order."""
        table = self._read("sample_id", "samples", "split")
        rows = np.flatnonzero((codes_in(table["split"], [split]) == 0) & (numbers(table["samples"]) > 0))
        return self._with_metadata(table.drop_columns("split").take(as_arrow(rows)), metadata)

    def of_samples(self, split: str, metadata: Sequence[str] = ()) -> Callable[[Whole], pa.Table]:
        """What gives the `sample_id` and metadata of the record that each of some samples came from."""
        table = self.of_split(split, metadata)
        ends, table = np.cumsum(numbers(table[1])), table.remove_column(1).combine_chunks()
        return lambda samples: table.take(as_arrow(np.searchsorted(ends, samples, side="right")))

    def _read(self, *columns: str) -> pa.Table:
        return self.folder.table(self.version.records, [*columns, "chunk", "position"])

    @as_declared()
    def _with_metadata(self, table: pa.Table, names: Sequence[str]) -> pa.Table:
        chunk = or_else(table["chunk"], -1)
        position, table = or_else(table["position"], 0), table.drop_columns(["chunk", "position"])
        try:
            names = [column_named(name, self.version.metadata) for name in names]
        except KeyError as error:
            raise StoreError(f"In the metadata of {self.folder.name}, {error.args[0]}") from None
        if names:
            chunks = self.folder.table(self.version.chunks)
            columns = record_reader(self.folder, chunks, chunk, position)([METADATA + name for name in names]).columns
            for name, column in zip(names, columns, strict=True):
                table = table.append_column(METADATA * (name in table.column_names) + name, column)
        return table.replace_schema_metadata()
