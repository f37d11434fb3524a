"""Reads the files in which users list the records of each split."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import ConfigError
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.formats import read_rows
from pipeline.recipes.tabular.rows import Wanted

_COLUMN = "sample_id"


def read_ids(path: Path, setting: str) -> list[str]:
    """The file's ids, each once."""
    ids: list[str] = []
    try:
        for rows in read_rows(str(path), path.name, Wanted([_COLUMN])):
            for row, problem in rows.broken.items():
                raise Failed(f"row {rows.first + row}: {problem}")
            ids += pc.utf8_trim_whitespace(rows.text(_COLUMN).cast(pa.string())).to_pylist()
    except OSError as error:
        raise ConfigError(f"{setting}: {path} can't be read: {error.strerror}.") from error
    except Failed as error:
        raise ConfigError(f"{setting}: {path}: {error}") from error
    return list(dict.fromkeys(filter(None, ids)))
