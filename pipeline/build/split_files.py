"""Reads the files in which users list the records of each split."""

import os

import pyarrow as pa
import pyarrow.compute as pc

from pipeline.errors import ConfigError
from pipeline.recipes.files import local_copy
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.formats import read_rows
from pipeline.recipes.tabular.rows import Wanted
from pipeline.store.tables import all_composed

_COLUMN = "sample_id"


def read_ids(path: str, setting: str) -> pa.Array:
    """The file's ids, each once."""
    ids = [pa.array([], pa.string())]
    try:
        for rows in read_rows(local_copy(path), os.path.basename(path), Wanted([_COLUMN])):
            for row, problem in rows.broken.items():
                raise Failed(f"row {rows.first + row}: {problem}")
            ids.append(pc.utf8_trim_whitespace(rows.text(_COLUMN)))
    except OSError as error:
        raise ConfigError(f"{setting}: {path} can't be read: {error.strerror}.") from error
    except Failed as error:
        raise ConfigError(f"{setting}: {path}: {error}") from error
    unique = pc.unique(all_composed(pa.chunked_array(ids)))
    return unique.filter(pc.not_equal(unique, ""))
