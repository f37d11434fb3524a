"""Reads the ledger: its counts, its reasons and the places of its samples."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build.runs import Whole, in_blocks
from pipeline.store.tables import numbers


def total(column: pa.ChunkedArray) -> int:
    return int(pc.sum(column).as_py() or 0)


def where(ledger: pa.Table, column: str, value: str) -> pa.Table:
    return ledger.filter(pc.equal(ledger[column], value))


def split_counts(ledger: pa.Table, split: str) -> dict[str, int]:
    rows = where(ledger.select(["split", "status", "samples", "failed_samples"]), "split", split)
    return {
        "records": total(pc.equal(rows["status"], "kept")),
        "samples": total(rows["samples"]),
        "failed": total(pc.equal(rows["status"], "failed")) + total(rows["failed_samples"]),
    }


def reasons(ledger: pa.Table, status: str) -> list[dict[str, Any]]:
    """Records with this status, then kept records' samples with it, by kind of reason, commonest first."""
    records = where(ledger.select(["sample_id", "status", "reason"]), "status", status)
    lost = ledger.select(["sample_id", "sample_reason", f"{status}_samples"])
    lost = lost.filter(pc.greater(lost[2], 0))
    return [
        *_by_kind("record", records["sample_id"], records["reason"], pa.repeat(1, len(records))),
        *_by_kind("sample", *lost.columns),
    ]


def _by_kind(noun: str, ids: pa.ChunkedArray, reason: pa.ChunkedArray, size: pa.Array) -> list[dict[str, Any]]:
    reason = reason.fill_null("no reason given")
    kind = pc.list_element(pc.split_pattern(reason, ": ", max_splits=1), 0)
    rows = pa.table({"kind": kind, "size": size, "id": ids, "reason": reason})
    kinds = rows.group_by("kind", use_threads=False).aggregate([("size", "sum"), ("id", "first"), ("reason", "first")])
    return [
        {"kind": k["kind"], "count": k["size_sum"], "of": noun, "first": k["id_first"], "reason": k["reason_first"]}
        for k in kinds.sort_by([("size_sum", "descending"), ("kind", "ascending")]).slice(0, 50).to_pylist()
    ]


def sample_places(ledger: pa.Table, split: str, size: int) -> Iterator[tuple[Whole, Whole]]:
    """The chunk and row of each of a split's samples, in order, `size` at a time."""
    rows = ledger.select(["chunk", "first_sample", "samples"])
    rows = rows.filter(pc.and_(pc.equal(ledger["split"], split), pc.greater(ledger["samples"], 0)))
    chunk, first, counts = map(numbers, rows.columns)
    return ((chunk[record], row) for record, row in in_blocks(first, counts, size))
