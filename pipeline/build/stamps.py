"""What a step's table says of itself, in its Parquet footer."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from pipeline.store.atomic import write_table

Facts = dict[str, Any]
"""Plain JSON values that describe a result. Those whose names start with `_` are not for people."""


class Stamp(NamedTuple):
    inputs: str
    version: str
    rows: int
    facts: Facts
    files: dict[str, int]
    """The size of each file that was written beside the table."""


def write_stamped(path: Path, table: pa.Table, stamp: Stamp) -> None:
    write_table(path, table.replace_schema_metadata({"shardwright": json.dumps(stamp._asdict())}))


def read_stamp(path: Path) -> Stamp | None:
    """None unless the table and its files are there."""
    try:
        stamp = Stamp(**json.loads(pq.read_metadata(path).metadata[b"shardwright"]))
        return stamp if all(path.with_name(name).stat().st_size == size for name, size in stamp.files.items()) else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
