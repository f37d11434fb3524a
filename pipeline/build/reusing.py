"""Which stored copy of each unit a build takes, and new copies of those that keep a dead shard alive."""

from collections.abc import Collection, Iterable
from itertools import groupby
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.build.context import Build
from pipeline.build.integrity import damaged
from pipeline.build.mending import naming
from pipeline.build.receipts import read_receipts, write_receipt
from pipeline.errors import CacheError, StoreError, count
from pipeline.machine import free_bytes
from pipeline.store.chunks import CHUNKS, StoredFile, distinct_files, stored_files
from pipeline.store.dataset import DatasetFolder, Held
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


def reusable(build: Build, keys: pa.Array) -> tuple[pa.Table, list[str]]:
    """The chunks of each of these units that some receipt lists with its files intact, and the files that are not.

    Those in mostly dead shards are copied to new ones, so that `gc` can free the old.
    """
    copies = listed_copies((rows for _, rows in read_receipts(build.folder)), keys)
    bad = list(damaged(build, stored_files(copies)))
    kept, sparse = _to_repack(build, best_copies(copies, bad))
    # A copy gets a new checksum, so a flipped bit must be found now. `_copied` checks a download.
    if len(sparse) and not build.folder.files.is_remote and (rotten := damaged(build, stored_files(sparse), anew=True)):
        return best_copies(copies, bad := [*bad, *rotten]).select(CHUNKS.names), bad
    return pa.concat_tables([kept, _repacked(build, sparse)]) if len(sparse) else kept, bad


def _to_repack(build: Build, copies: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The chunks that stay, and the others."""
    chunks, used = copies.select(CHUNKS.names), numbers(copies["used"])
    keys, unit = distinct(copies["key"])
    is_sparse = (np.bincount(unit, used >= _LEAST_USED, len(keys)) == 0)[unit]
    size = sum(file.size for file in stored_files(chunks.filter(is_sparse)))
    is_sparse &= _LEAST_FREED <= size < free_bytes(build.folder.files.local)
    return chunks.filter(~is_sparse), chunks.filter(is_sparse)


def _repacked(build: Build, chunks: pa.Table) -> pa.Table:
    build.say(f"repacking {count(len(pc.unique(chunks['key'])), 'unit')}")
    try:
        rows = _copied(build.folder, chunks.to_pylist())
        write_receipt(build.folder, rows)
    except (StoreError, CacheError, OSError) as error:  # `shards_intact` will miss a lost file.
        build.say(f"going on without repacking, which only saves room: {error}")
        return chunks
    return pa.Table.from_pylist(rows, CHUNKS)


def _copied(folder: DatasetFolder, chunks: list[Row]) -> list[Row]:
    packer, rows = Packer(folder), list[Row]()
    for file, run in groupby(chunks, lambda row: row["record_file"]):  # Each has one shard beside it.
        stored = folder.table(StoredFile(**file))
        stored = pa.table(stored.columns, stored.column_names).combine_chunks()  # Each column may hold nulls again.
        own = list(run)
        held = folder.hold([StoredFile(**row["shard"]) for row in own if row["arrays"]][:1], recheck=True)
        for row in own:
            records = stored.take(np.arange(row["first_record"], row["first_record"] + row["records"]))
            rows.append(packer.add(row["key"], records, _arrays(held, row)))
    packer.close(rows)
    return rows


def _arrays(held: Held, chunk: Row) -> dict[str, NDArray[Any]]:
    shapes = [(each, (each["rows"], *each["shape"])) for each in chunk["arrays"]]
    return {
        each["name"]: np.fromfile(held.paths[0], each["dtype"], prod(shape), offset=each["offset"]).reshape(shape)
        for each, shape in shapes
    }
