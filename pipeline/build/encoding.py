"""What a worker does: encodes some units into shards of its own, and leaves a receipt for them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa

from pipeline.build.deadline import time_limit
from pipeline.build.entries import CHANGED, Entry, reason_for, with_local_files
from pipeline.build.receipts import write_receipt
from pipeline.build.records import Converter
from pipeline.errors import BuildError
from pipeline.recipes.protocol import Chunk, Recipe, Record, Rejected, Unit
from pipeline.recipes.registry import explain
from pipeline.store.arrays import Arrays
from pipeline.store.dataset import DatasetFolder
from pipeline.store.packer import Packer, Row

Encode = Callable[[Unit], Iterator[Chunk]]


def failure(key: str, reason: str) -> Row:
    """A unit that failed as a whole. No receipt lists it, so the next build tries it again."""
    return {"key": key, "records": 0, "samples": 0, "arrays": [], "error": reason}


def encode_units(
    recipe: Recipe[Any],
    own_files: tuple[str, ...],
    seconds: float,
    folder: DatasetFolder,
    entries: Sequence[Entry],
    encode: Encode | None = None,
) -> list[Row]:
    """Returns the units' rows of the chunk table."""
    packer, converter, rows = Packer(folder), Converter(recipe), []
    for entry, unit in with_local_files(entries):
        made = []
        limit = partial(time_limit, seconds, entry.size)
        for result in _chunks(encode or recipe.encode, converter, unit, limit) if unit else ():
            if isinstance(result, Rejected):
                records = [Record(name, 0, result.status, str(result)) for name in entry.unit.ids or [""]]
                made = [packer.add(entry.key, *converter.convert(entry.unit, Chunk(records)))]
            elif isinstance(result, Exception):
                made = [failure(entry.key, reason_for(result, own_files))]
            else:
                table, arrays = result
                if own_files:  # The packer keeps them a while, and a user's recipe may fill the same ones again.
                    arrays = {name: values.copy() for name, values in arrays.items()}
                made.append(packer.add(entry.key, table, arrays))
        if not unit or entry.has_changed():
            made = [failure(entry.key, CHANGED)]
        rows += made or [failure(entry.key, "no records: the recipe yielded nothing for this unit")]
    packer.close(finished := [row for row in rows if "error" not in row])
    if finished:
        write_receipt(folder, finished)
    return rows


def _chunks(
    encode: Encode, converter: Converter, unit: Unit, limit: Callable[[], AbstractContextManager[None]]
) -> Iterator[tuple[pa.Table, Arrays] | Exception]:
    """Ends with the recipe's exception, if any. The store's own errors stay outside, and stop the build."""
    try:
        chunks, records = chain.from_iterable(map(encode, [unit])), 0  # So that the call too is within the limit.
        while True:
            with limit():
                if not (taken := list(islice(chunks, 1))):
                    return
            if len((converted := converter.convert(unit, taken[0], records))[0]):
                records += len(converted[0])
                yield converted
    except Exception as error:
        yield error
    except SystemExit as error:
        yield BuildError(explain(error))
