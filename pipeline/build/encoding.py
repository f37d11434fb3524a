"""What a worker does: encodes some units into shards of its own, and leaves a receipt for them."""

import os
import traceback
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from pipeline.build.catalog import Entry
from pipeline.build.fingerprints import fingerprint
from pipeline.build.records import records_table
from pipeline.recipes.protocol import Recipe, Record, Rejected
from pipeline.store.arrays import Arrays
from pipeline.store.atomic import write_table
from pipeline.store.chunks import CHUNKS
from pipeline.store.dataset import DatasetFolder
from pipeline.store.packer import Packer, Row


def receipts(folder: DatasetFolder) -> Path:
    """A receipt is written after the shards that it names, so whatever it lists is finished work."""
    return folder.shards / "receipts"


def failure(key: str, reason: str) -> Row:
    """A unit that failed as a whole. No receipt lists it, so the next build tries it again."""
    return {"key": key, "records": 0, "samples": 0, "arrays": [], "error": reason}


def encode_units(recipe: Recipe[Any], folder: DatasetFolder, entries: Sequence[Entry]) -> list[Row]:
    """Returns the units' rows of the chunk table."""
    packer = Packer(folder)
    rows = [row for entry in entries for row in _encode_unit(recipe, packer, entry)]
    packer.close()
    if finished := [row for row in rows if "error" not in row]:
        write_table(receipts(folder) / f"{uuid.uuid4().hex[:16]}.parquet", pa.Table.from_pylist(finished, CHUNKS))
    return rows


def _encode_unit(recipe: Recipe[Any], packer: Packer, entry: Entry) -> list[Row]:
    rows = []
    for result in _chunks(recipe, entry):
        if isinstance(result, Rejected):
            records = [Record(name, 0, result.status, str(result)) for name in entry.unit.ids or [""]]
            rows = [packer.add(entry.key, records_table(recipe, records), {})]
        elif isinstance(result, Exception):
            rows = [failure(entry.key, _explain(result))]
        else:
            rows.append(packer.add(entry.key, *result))
    # Otherwise the new content would be cached under the old content's key.
    if any(fingerprint(path, seen).sha256 != seen.sha256 for path, seen in entry.seen.items()):
        return [failure(entry.key, "changed during the build: the next build will read it again")]
    return rows or [failure(entry.key, "no records: the recipe yielded nothing for this unit")]


def _chunks(recipe: Recipe[Any], entry: Entry) -> Iterator[tuple[pa.Table, Arrays] | Exception]:
    """Ends with the recipe's exception, if any. The store's own errors stay outside, and stop the build."""
    try:
        for chunk in recipe.encode(entry.unit):
            yield records_table(recipe, chunk.records), chunk.arrays
    except Exception as error:
        yield error


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        name = f" ({os.path.basename(os.fsdecode(error.filename))!r})" if error.filename else ""
        return f"can't be read: {error.strerror}{name}. The next build will try again"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__}: {error} (at {Path(frame.filename).name}, line {frame.lineno}: {frame.line})"
