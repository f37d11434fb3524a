"""Columns that Spark, pandas and DuckDB keep in the names of folders, such as `year=2024`, and not in the files."""

from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from pipeline.recipes.tabular.rows import Rows, column_names

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_of(name: str) -> dict[str, str]:
    """By a file's name within the source. A missing value is empty."""
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    found = {column_names([unquote(key)])[0]: "" if value == _NULL else unquote(value) for key, value in pairs}
    return {key: value for key, value in found.items() if key}


def with_partition(rows: Rows, partition: Mapping[str, str]) -> Rows:
    """A file's own column goes first."""
    added = {name: pa.repeat(value, rows.size) for name, value in partition.items() if rows.get(name) is None}
    return replace(rows, columns=rows.columns | added, of_folders=tuple(added))
