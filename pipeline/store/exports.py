"""The mark by which an export's files are known."""

from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

MARK = b"shardwright.export"


def exported_version(path: str | Path) -> str | None:
    with suppress(OSError, pa.ArrowException, KeyError, TypeError, UnicodeError):
        return str(pq.read_schema(path).metadata[MARK].decode())
    return None
