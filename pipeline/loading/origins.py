"""The records that a version's samples came from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import StoreError, as_declared
from pipeline.store.dataset import DatasetFolder, Held
from pipeline.store.records import METADATA, Columns, record_reader
from pipeline.store.runs import Whole
from pipeline.store.tables import Selector, as_arrow, codes_in, numbers, or_else, plain, read_table
from pipeline.store.version import Version

_PLACE = ("sample_id", "chunk", "position")


def holders(ends: Whole, samples: Whole) -> Whole:
    """The record of each sample, from where each record's samples end."""
    return np.searchsorted(ends, samples, side="right")


def _rows(ledger: Held, split: str) -> tuple[Whole, Whole]:
    table = read_table(ledger.paths[0], ("samples", "split"))
    samples = numbers(table["samples"])
    rows = np.flatnonzero((codes_in(table["split"], [split]) == 0) & (samples > 0))
    return rows, samples[rows].astype(np.int64)


@dataclass(frozen=True)
class Origins:
    folder: DatasetFolder
    version: Version

    def ledger(self, metadata: Sequence[str]) -> pa.Table:
        names = ("sample_id", "split", "status", "reason", "samples", "failed_samples", "sample_reason")
        table = self.folder.table(self.version.records, (*names, "chunk", "position"))
        table, partly = plain(table), numbers(table["failed_samples"]) > 0
        if partly.any():
            table = table.set_column(
                3,
                "reason",
                pc.if_else(as_arrow(partly), table["sample_reason"], table["reason"]),
            )
        return self._with_metadata(table.drop_columns(["failed_samples", "sample_reason"]), metadata)

    def of_split(self, split: str, metadata: Sequence[str]) -> tuple[Whole, pa.Table]:
        """The records in which samples start, in their order: how many do, and the `sample_id` and metadata."""
        held = self.folder.checked(self.version.records)
        rows, samples = _rows(held, split)
        return samples, self._with_metadata(Selector(held.paths[0]).read(_PLACE, rows), metadata)

    def of_samples(self, split: str, chosen: Whole, metadata: Sequence[str] = ()) -> pa.Table:
        """The `sample_id` and metadata of the record that each came from."""
        held = self.folder.checked(self.version.records)
        rows, samples = _rows(held, split)
        places = Selector(held.paths[0]).read(_PLACE, rows[holders(np.cumsum(samples), chosen)])
        return self._with_metadata(places, metadata)

    @as_declared()
    def _with_metadata(self, table: pa.Table, names: Sequence[str]) -> pa.Table:
        chunk = or_else(table["chunk"], -1)
        position, table = or_else(table["position"], 0), table.drop_columns(["chunk", "position"])
        try:
            names = list(map(Columns(self.version.metadata).named, names))
        except KeyError as error:
            raise StoreError(f"In the metadata of {self.folder.name}, {error.args[0]}") from None
        if names:
            chunks = self.folder.table(self.version.chunks)
            columns = record_reader(self.folder, chunks, chunk, position)([METADATA + name for name in names]).columns
            for name, column in zip(names, columns, strict=True):
                table = table.append_column(METADATA * (name in table.column_names) + name, column)
        return table.replace_schema_metadata()
