"""A published version, opened for reading."""

import os
from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import pyarrow as pa

from pipeline.errors import StoreError, suggest
from pipeline.loading.chain import Chain
from pipeline.loading.origins import Origins
from pipeline.loading.samples import Samples
from pipeline.loading.shards import Shards
from pipeline.loading.stages import Split
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Field
from pipeline.store.references import resolve
from pipeline.store.version import Ranges, Version, Vocabularies


class Manifest:
    """One version of a dataset. It stays that version when `latest` moves."""

    def __init__(self, folder: DatasetFolder, stored: Version) -> None:
        self.folder, self.stored = folder, stored

    def __repr__(self) -> str:
        return f"Manifest({f'{self.folder}@{self.version}'!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Manifest, (self.folder, self.stored)

    @cached_property
    def _shards(self) -> Shards:
        return Shards(self.folder, self.stored.chunks)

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

    @property
    def vocabularies(self) -> Vocabularies:
        return deepcopy(self.stored.vocabularies)

    @property
    def columns(self) -> dict[str, list[str]]:
        """The names along the last axis of each field that has any."""
        return {name: list(field.columns) for name, field in self.stored.fields.items() if field.columns}

    @property
    def metadata(self) -> list[str]:
        """The names of the records' metadata columns."""
        return list(self.stored.metadata)

    def vocab(self, name: str) -> list[Any]:
        """The vocabulary's values, by id."""
        vocabularies = self.stored.vocabularies
        if name not in vocabularies:
            raise StoreError(f"{self} has no vocabulary {name!r}. {suggest(name, vocabularies)}")
        return list(vocabularies[name])

    def records(self, metadata: Sequence[str] = ()) -> pa.Table:
        """The ledger: every record of the source, with what became of it and why, and these metadata columns."""
        return Origins(self.folder, self.stored).ledger([metadata] if isinstance(metadata, str) else metadata)

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise StoreError(f"{self} has no split {name!r}. {suggest(name, self.splits)}")
        return Split(Chain(Samples(self.folder, self.stored, name, shards=self._shards)))


def open_manifest(ref: str | os.PathLike[str]) -> Manifest:
    """Opens `store/NAME` (its latest version), `store/NAME@VERSION`, or a `manifest.json`, on a disk or on S3."""
    return Manifest(*resolve(ref))
