"""Sums up a ledger's reasons."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.recipes.verdicts import STATUSES, Status
from pipeline.store.tables import codes_in, numbers, plain


def reasons(ledger: pa.Table, status: Status) -> list[dict[str, Any]]:
    """Records with this status, then kept records' samples with it, by kind of reason, commonest first."""
    chosen = codes_in(ledger["status"], STATUSES) == STATUSES.index(status)
    records = plain(ledger.select(["sample_id", "reason"]).filter(chosen))
    lost = ledger.select(["sample_id", "sample_reason", f"{status}_samples"])
    return [
        *_by_kind("record", records["sample_id"], records["reason"], np.ones(len(records), np.int64)),
        *_by_kind("sample", *plain(lost.filter(numbers(lost[2]) > 0)).columns),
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
