"""The files beside the shards, which hold each record's verdict, group keys and metadata."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.decoding import caseless
from pipeline.errors import suggest
from pipeline.store.chunks import distinct_files
from pipeline.store.dataset import DatasetFolder
from pipeline.store.runs import offsets
from pipeline.store.tables import numbers, taker
from pipeline.threads import threaded

KEY, METADATA = "key.", "metadata."
"""What the names of those columns start with."""
VERDICTS = ("status", "reason", "sample_reason")
"""Columns of text that are stored coded."""
DICTIONARIES = "dictionaries"
"""In a chunk's first record: for each of `text_vocabularies`, the strings that the chunk's codes stand for."""


def fold(name: str) -> str:
    """A column's name, without what differs between two people who type it."""
    return " ".join(caseless(name).replace("_", " ").split())


class Columns:
    """Finds columns by name, in a time that does not grow with their number."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names, self._folded = dict.fromkeys(names), defaultdict[str, list[str]](list)

    def find(self, name: str) -> str | None:
        """The one of that name, or else the only one that is like it."""
        if name in self._names:
            return name
        for each in () if self._folded else self._names:
            self._folded[fold(each)].append(each)
        return matches[0] if len(matches := self._folded.get(fold(name), [])) == 1 else None

    def named(self, name: str) -> str:
        if (found := self.find(name)) is None:
            raise KeyError(f"there is no column {name!r}. {suggest(name, self._names)}")
        return found


def record_reader(
    folder: DatasetFolder,
    chunks: pa.Table,
    chunk: NDArray[Any],
    position: NDArray[Any],
    shrink: Callable[[pa.Table], pa.Table] = lambda table: table,
) -> Callable[[Sequence[str]], pa.Table]:
    """What reads columns of the records at these positions of these chunks.

    They are null where the chunk is -1, or is a unit's failure. `shrink` gets each file's rows as they are read.
    """
    files, file_of_chunk = distinct_files(chunks["record_file"])
    size, takers = len(chunk), list[Callable[[pa.Table], pa.Table]]()

    def read(columns: Sequence[str]) -> pa.Table:
        if not files:
            return shrink(pa.table({name: pa.nulls(size) for name in columns}))
        tables = list(threaded(lambda file: shrink(folder.table(file, columns)), files))
        if not takers:
            starts = offsets(np.array([len(table) for table in tables]))[file_of_chunk]
            starts[file_of_chunk >= 0] += numbers(chunks["first_record"].drop_null())
            rows = starts[chunk]
            rows += position
            rows[np.append(file_of_chunk < 0, True)[chunk]] = -1
            takers.append(taker(rows))
        return takers[0](pa.concat_tables(tables, promote_options="default"))  # Some may hold nulls, and some not.

    return read
