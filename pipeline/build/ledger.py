"""Sums up a ledger's reasons."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.recipes.verdicts import STATUSES, Status
from pipeline.store.tables import codes_in, distinct, numbers, plain


def reasons(ledger: pa.Table, status: Status, limit: int = 3) -> list[dict[str, Any]]:
    """Records with this status, then kept records' samples with it, by kind of reason, commonest first."""
    chosen = codes_in(ledger["status"], STATUSES) == STATUSES.index(status)
    records = plain(ledger.select(["sample_id", "reason"]).filter(chosen))
    lost = ledger.select(["sample_id", "sample_reason", f"{status}_samples"])
    return [
        *_by_kind("record", records["sample_id"], records["reason"], np.ones(len(records), np.int64), limit=limit),
        *_by_kind("sample", *plain(lost.filter(numbers(lost[2]) > 0)).columns, limit=limit),
    ]


def _by_kind(noun: str, *columns: Any, limit: int) -> Iterator[dict[str, Any]]:
    """Takes ids, reasons and counts. `records` are the first few of each kind."""
    rows = pa.table([columns[0], columns[1].fill_null("no reason given"), columns[2]], ["sample_id", "reason", "size"])
    kinds, kind = distinct(pc.list_element(pc.split_pattern(rows["reason"], ": ", max_splits=1), 0))
    sizes = np.bincount(kind, numbers(rows["size"]), len(kinds))
    for at in np.argsort(-sizes, kind="stable")[:50].tolist():
        first = rows.select(["sample_id", "reason"]).take(np.flatnonzero(kind == at)[:limit]).to_pylist()
        yield {"kind": kinds[at].as_py(), "count": int(sizes[at]), "of": noun, "records": first}
