"""A published version, opened for reading."""

import os
from copy import deepcopy
from typing import Any

import pyarrow as pa

from pipeline.errors import StoreError, suggest
from pipeline.loading.samples import Samples
from pipeline.loading.stages import Split
from pipeline.store.dataset import DatasetFolder, resolve
from pipeline.store.fields import Field
from pipeline.store.tables import plain, read_table
from pipeline.store.version import Ranges, Version


class Manifest:
    """One version of a dataset. It stays that version when `latest` moves."""

    def __init__(self, folder: DatasetFolder, stored: Version) -> None:
        self.folder, self.stored = folder, stored

    def __repr__(self) -> str:
        return f"Manifest({f'{self.folder.root}@{self.version}'!r})"

    @property
    def version(self) -> str:
        return self.stored.version

    @property
    def fields(self) -> dict[str, Field]:
        """Each field's `dtype` and per-sample `shape`, and whether it is a `target` (in `y`)."""
        return dict(self.stored.fields)

    @property
    def schema(self) -> Any:
        """What the recipe learned from the source as a whole, such as a table's `task`. Plain data."""
        return deepcopy(self.stored.schema)

    @property
    def ranges(self) -> Ranges:
        """Train's `min`, `max`, `mean` and `std` of each scaled column."""
        return deepcopy(self.stored.ranges)

    @property
    def splits(self) -> list[str]:
        return list(self.stored.splits)

    def vocab(self, name: str) -> list[Any]:
        """The vocabulary's values, by id."""
        vocabularies = self.stored.vocabularies
        if name not in vocabularies:
            raise StoreError(f"{self} has no vocabulary {name!r}. {suggest(name, vocabularies)}")
        return list(vocabularies[name])

    def records(self) -> pa.Table:
        """The ledger: every record of the source, with what became of it and why."""
        columns = ["sample_id", "split", "status", "reason", "samples"]
        return plain(read_table(self.folder.path(self.stored.records), columns))

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise StoreError(f"{self} has no split {name!r}. {suggest(name, self.splits)}")
        return Split(Samples(self.folder, self.stored, name))


def open_manifest(ref: str | os.PathLike[str]) -> Manifest:
    """Opens `store/NAME` (its latest version), `store/NAME@VERSION`, or a `manifest.json`."""
    return Manifest(*resolve(ref))
