"""A chunk's records as a table, which is how they are stored beside its shard."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import pyarrow as pa

from pipeline.recipes.protocol import Recipe, Record

KEY, METADATA = "key.", "metadata."
"""What the names of those columns start with."""

COLUMNS = pa.schema(
    [
        ("id", pa.string()),
        ("status", pa.string()),
        ("reason", pa.string()),
        ("samples", pa.int64()),
        ("excluded_samples", pa.int64()),
        ("failed_samples", pa.int64()),
        ("sample_reason", pa.string()),
    ]
)


def hash_keys(kind: str, values: Iterable[str | None]) -> pa.Array:
    """Group keys as 64-bit hashes, which differ by kind. An empty value is no key."""
    hashes = [
        int.from_bytes(hashlib.blake2b(f"{kind}\0{value}".encode(), digest_size=8).digest()) if value else None
        for value in values
    ]
    return pa.array(hashes, pa.uint64())


def records_table(recipe: Recipe[Any], records: Sequence[Record]) -> pa.Table:
    columns = {c.name: pa.array([getattr(record, c.name) for record in records], c.type) for c in COLUMNS}
    for kind in recipe.keys:
        columns[KEY + kind] = hash_keys(kind, (record.keys.get(kind) for record in records))
    for column in recipe.metadata:
        columns[METADATA + column.name] = pa.array([r.metadata.get(column.name) for r in records], column.type)
    return pa.table(columns)
