"""The files in which users list the records of each split, and which records they mean."""

import os

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipeline.build.context import Build
from pipeline.errors import ConfigError
from pipeline.recipes.files import local_copy
from pipeline.recipes.protocol import Failed
from pipeline.recipes.tabular.formats import read_rows
from pipeline.recipes.tabular.rows import Wanted
from pipeline.store.runs import Whole
from pipeline.store.tables import all_composed, or_else

_COLUMN = "sample_id"


def listed_ids(build: Build) -> dict[str, pa.Array]:
    """By split."""
    paths = build.config.split.paths
    return {name: read_ids(path, f"datasets.{build.name}.split.{name}_path") for name, path in paths.items()}


def with_whole_files(build: Build, names: pa.Array, ids: pa.ChunkedArray) -> pa.Array:
    """A listed file that has many records, as a long text has, stands for all of them."""
    units = build.table("catalog", "unit", "bulk")
    if not (whole := pc.is_in(names, units["unit"].filter(units["bulk"]).combine_chunks())).true_count:
        return names
    whole = pc.and_not(whole, pc.is_in(names, ids.combine_chunks()))
    parts = ids.filter(pc.is_in(build.table("cache_index", "unit")[0], names.filter(whole)))
    return pc.unique(pa.chunked_array([names.filter(pc.invert(whole)), *all_composed(parts).chunks]))


def find_listed(names: pa.Array, ids: pa.ChunkedArray) -> Whole:
    """The place of each among the records' ids, or -1."""
    known = all_composed(pc.utf8_trim_whitespace(ids))
    if (found := pc.index_in(names, known)).null_count:  # A table's id 7.0 is 7.
        found = pc.coalesce(found, pc.index_in(pc.replace_substring_regex(names, r"^(-?\d+)\.0$", r"\1"), known))
    return or_else(found, -1).astype(np.int64)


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
