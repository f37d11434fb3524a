"""What a step's table says of itself, in its Parquet footer."""

import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.store.atomic import GROUP_ROWS, replacing, table_writer

_AHEAD = 2

Facts = dict[str, Any]
"""Plain JSON values that describe a result. Those whose names start with `_` are not for people."""


class Stamp(NamedTuple):
    inputs: str
    version: str
    rows: int
    facts: Facts
    files: dict[str, int]
    """The size of each file that was written beside the table."""


class StampedWriter(ExitStack):
    """Takes a table in parts, and writes each while the caller makes the next. It appears only with its stamp."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.rows, self._path, self._writing = 0, path, deque[Future[None]]()
        self._writer: pq.ParquetWriter | None = None

    def add(self, part: pa.Table) -> None:
        if self._writer is None:
            self._writer = self.enter_context(table_writer(self.enter_context(replacing(self._path)), part.schema))
            self._pool = self.enter_context(ThreadPoolExecutor(1))
        self._wait(_AHEAD)
        self._writing.append(self._pool.submit(self._writer.write_table, part, GROUP_ROWS))
        self.rows += len(part)

    def stamp(self, stamp: Stamp) -> None:
        assert self._writer is not None, "even an empty table has a part"
        self._wait(0)
        self._writer.add_key_value_metadata({"shardwright": json.dumps(stamp._asdict())})

    def _wait(self, most: int) -> None:
        while len(self._writing) > most:
            self._writing.popleft().result()


def parts(rows: int) -> Iterator[slice]:
    """In which to make a table that need never be in memory whole."""
    return (slice(start, min(start + GROUP_ROWS, rows)) for start in range(0, rows or 1, GROUP_ROWS))


def read_stamp(path: Path) -> Stamp | None:
    """None unless the table and its files are there."""
    try:
        stamp = Stamp(**json.loads(pq.read_metadata(path).metadata[b"shardwright"]))
        return stamp if all(path.with_name(name).stat().st_size == size for name, size in stamp.files.items()) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
