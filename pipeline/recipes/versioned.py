"""Tables of Delta Lake, Hudi and Iceberg. Their files keep deleted rows, and only a log says which of them count."""

import os
from collections.abc import Iterable, Iterator

from pipeline.errors import ConfigError
from pipeline.recipes.files import File, Tree

_LOGS = {"Delta Lake": "_delta_log", "Hudi": ".hoodie"}


def refuse_versioned_tables(files: Iterable[File], root: str, tree: Tree) -> None:
    folders = {os.path.dirname(file.location) for file in files if file.name.endswith(".parquet")}
    for folder in sorted({above for each in folders for above in _upwards(each, root)}):
        kinds = [kind for kind, log in _LOGS.items() if tree.holds(f"{folder}/{log}", "")]
        if folder.endswith("/data") and tree.holds(f"{os.path.dirname(folder)}/metadata", ".metadata.json"):
            kinds, folder = ["Iceberg"], os.path.dirname(folder)
        if kinds:
            raise ConfigError(
                f"source: {folder} is a table of {kinds[0]}, whose files keep rows that were deleted or replaced. "
                "Write its current rows to another folder as plain Parquet, or list its current files in `source`."
            )


def _upwards(folder: str, root: str) -> Iterator[str]:
    """To the source's own folder, and further where that is a partition."""
    yield folder
    while len(folder) > len(root) or "=" in os.path.basename(folder):
        yield (folder := os.path.dirname(folder))
