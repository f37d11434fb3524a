"""Which stored copy of each unit a build takes, and new copies of those that keep a dead shard alive."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.build.context import Build
from pipeline.build.mending import naming
from pipeline.build.receipts import write_receipt
from pipeline.errors import CacheError, StoreError, count
from pipeline.machine import free_bytes
from pipeline.store.chunks import CHUNKS, StoredFile, distinct_files, stored_files
from pipeline.store.dataset import DatasetFolder
from pipeline.store.packer import Packer, Row
from pipeline.store.tables import distinct, numbers

_LEAST_USED = 0.25  # Of a shard. Copying what is left of one then costs a third of what it frees, at most.
_LEAST_FREED = 16 << 20


def listed_copies(receipts: Iterable[pa.Table], keys: pa.Array) -> pa.Table:
    """Every chunk of these units, with its `receipt`, and the share of its shard that is `used` by any of them."""
    found = [CHUNKS.empty_table().append_column("receipt", pa.array([], pa.int64()))]
    found += [rows.append_column("receipt", pa.repeat(number, len(rows))) for number, rows in enumerate(receipts)]
    chunks = pa.concat_tables(found)
    shard, is_wanted = distinct_files(chunks["record_file"])[1], numbers(pc.is_in(chunks["key"], keys))
    sizes = numbers(chunks["samples"]) + numbers(chunks["records"])
    used = np.bincount(shard, sizes * is_wanted) / np.bincount(shard, sizes).clip(1)
    return chunks.append_column("used", pa.array(used[shard])).filter(is_wanted)


def best_copies(copies: pa.Table, bad: Collection[str]) -> pa.Table:
    """One for each unit that has any without these files: that in the fullest shard."""
    names = list(zip(copies["key"].to_pylist(), copies["receipt"].to_pylist(), strict=True))
    lost = {names[at] for at in np.flatnonzero(numbers(naming(copies, bad))).tolist()}
    ranked = (names[at] for at in np.argsort(-numbers(copies["used"]), kind="stable")[::-1].tolist())
    chosen = dict(name for name in ranked if name not in lost)  # The last one stays.
    return copies.filter(pa.array([chosen.get(key) == receipt for key, receipt in names], pa.bool_()))


def worth_keeping(copies: pa.Table, gone: Collection[str]) -> set[str]:
    """Their files, but for mostly dead ones that were copied. The best copy of a unit may be damaged."""
    kept = pa.concat_tables([best_copies(copies, gone), copies.filter(numbers(copies["used"]) >= _LEAST_USED)])
    return {file.path for file in stored_files(kept)}


def repacked(build: Build, copies: pa.Table) -> pa.Table:
    """Takes `best_copies`. Those in mostly dead shards are copied to new ones, so that `gc` can free the old."""
    chunks, used = copies.select(CHUNKS.names), numbers(copies["used"])
    keys, unit = distinct(copies["key"])
    is_sparse = (np.bincount(unit, used >= _LEAST_USED, len(keys)) == 0)[unit]
    sparse = chunks.filter(is_sparse)
    if not _LEAST_FREED <= sum(file.size for file in stored_files(sparse)) < free_bytes(build.folder.files.local):
        return chunks
    build.say(f"repacking {count(len(pc.unique(sparse['key'])), 'unit')}")
    with suppress(StoreError, CacheError, OSError):  # It only saves room. `shards_intact` will miss a lost file.
        rows = _copied(build.folder, sparse.to_pylist())
        write_receipt(build.folder, rows)
        return pa.concat_tables([chunks.filter(~is_sparse), pa.Table.from_pylist(rows, CHUNKS)])
    return chunks


def _copied(folder: DatasetFolder, chunks: list[Row]) -> list[Row]:
    packer, rows = Packer(folder), list[Row]()
    for file, own in groupby(chunks, lambda row: row["record_file"]):
        stored = folder.table(StoredFile(**file))
        stored = pa.table(stored.columns, stored.column_names).combine_chunks()  # Each column may hold nulls again.
        for row in own:
            records = stored.take(np.arange(row["first_record"], row["first_record"] + row["records"]))
            rows.append(packer.add(row["key"], records, _arrays(folder, row)))
    packer.close(rows)
    return rows


def _arrays(folder: DatasetFolder, chunk: Row) -> dict[str, NDArray[Any]]:
    held = folder.hold([StoredFile(**chunk["shard"])] if chunk["arrays"] else [])
    shapes = [(each, (each["rows"], *each["shape"])) for each in chunk["arrays"]]
    return {
        each["name"]: np.fromfile(held.paths[0], each["dtype"], prod(shape), offset=each["offset"]).reshape(shape)
        for each, shape in shapes
    }
