"""The format of `manifest.json`."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pipeline.errors import StoreError
from pipeline.store.atomic import write_json
from pipeline.store.chunks import StoredFile
from pipeline.store.fields import Field, fields_to_json

FORMAT = 1
SPLITS = ("train", "val", "test")
INDEX_BLOCK = 1 << 20
"""Samples in each row of a split's index file, but for the last."""

Vocabularies = dict[str, list[Any]]


@dataclass(frozen=True)
class SplitInfo:
    records: int
    samples: int
    failed: int
    """Failed or missing records, plus failed samples."""
    index: StoredFile
    """The chunk and row of each sample, in order, as pairs of int32."""
    offsets: list[int]
    """Where each block of the index starts."""


@dataclass(frozen=True)
class Version:
    version: str
    created: str
    recipe: str
    options: dict[str, Any]
    units: int
    fields: dict[str, Field]
    vocabularies: Vocabularies
    splits: dict[str, SplitInfo]
    records: StoredFile
    chunks: StoredFile

    @property
    def tables(self) -> list[StoredFile]:
        """The version's own files. The chunk table names the shards, which versions share."""
        return [self.records, self.chunks, *(split.index for split in self.splits.values())]

    def write(self, path: Path) -> None:
        parts = {
            "fields": fields_to_json(self.fields),
            "splits": {name: {**asdict(s), "index": s.index._asdict()} for name, s in self.splits.items()},
            "records": self.records._asdict(),
            "chunks": self.chunks._asdict(),
        }
        write_json(path, {"format": FORMAT, **vars(self), **parts})

    @classmethod
    def read(cls, path: Path) -> "Version":
        try:
            data = json.loads(path.read_bytes())
            if (found := data.pop("format")) != FORMAT:
                raise StoreError(
                    f"{path} has format {found!r}, and this release reads format {FORMAT}. Upgrade shardwright."
                )
            parts = {
                "fields": {name: Field.from_json(field) for name, field in data["fields"].items()},
                "splits": {
                    name: SplitInfo(**{**split, "index": StoredFile(**split["index"])})
                    for name, split in data["splits"].items()
                },
                "records": StoredFile(**data["records"]),
                "chunks": StoredFile(**data["chunks"]),
            }
            return cls(**{**data, **parts})
        except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise StoreError(f"{path} is not a readable manifest ({type(error).__name__}: {error}).") from error
