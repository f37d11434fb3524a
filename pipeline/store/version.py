"""The format of `manifest.json`."""

import json
from dataclasses import dataclass
from typing import Any

from pipeline.errors import StoreError
from pipeline.store.atomic import as_json
from pipeline.store.chunks import StoredFile
from pipeline.store.digests import digest
from pipeline.store.fields import Field, fields_to_json
from pipeline.store.index import Blocks

FORMAT = 1
SPLITS = ("train", "val", "test")
_FILES = ("records", "chunks", "ids")

Vocabularies = dict[str, list[Any]]
Ranges = dict[str, dict[str, float]]
"""By column: `min`, `max`, `mean` and `std`."""


@dataclass(frozen=True)
class SplitInfo:
    records: int
    samples: int
    failed: int
    """Failed or missing records, plus failed samples."""
    index: StoredFile
    blocks: Blocks

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "index": self.index._asdict()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "SplitInfo":
        return cls(**{**data, "index": StoredFile(**data["index"])})


@dataclass(frozen=True)
class Version:
    version: str
    created: str
    recipe: str
    code: str
    """The recipe's revision and, for a user's, a digest of its source."""
    options: dict[str, Any]
    schema: Any
    """What the recipe learned from the source as a whole."""
    metadata: list[str]
    units: int
    fields: dict[str, Field]
    vocabularies: Vocabularies
    ranges: Ranges
    splits: dict[str, SplitInfo]
    records: StoredFile
    chunks: StoredFile
    ids: StoredFile | None
    """The id of each entry of the chunks' dictionaries, where fields hold text."""

    @property
    def tables(self) -> list[StoredFile]:
        """The version's own files. The chunk table names the shards, which versions share."""
        return [*self.files.values(), *(split.index for split in self.splits.values())]

    @property
    def files(self) -> dict[str, StoredFile]:
        return {name: file for name in _FILES if (file := getattr(self, name))}

    def dump(self) -> bytes:
        parts = {
            "fields": fields_to_json(self.fields),
            "splits": {name: split.to_json() for name, split in self.splits.items()},
            **{name: file._asdict() for name, file in self.files.items()},
        }
        content = {"format": FORMAT, **vars(self), **parts}
        return as_json({**content, "checksum": digest(content)})

    @staticmethod
    def is_intact(data: bytes) -> bool:
        """Of a manifest that can be read."""
        content = json.loads(data)
        return bool(content.pop("checksum", None) == digest(content))

    @classmethod
    def parse(cls, content: bytes, path: str) -> "Version":
        try:
            data = json.loads(content)
            if (found := data.pop("format")) != FORMAT:
                raise StoreError(
                    f"{path} has format {found!r}, and this release reads format {FORMAT}. Upgrade shardwright."
                )
            del data["checksum"]
            parts = {
                "fields": {name: Field.from_json(field) for name, field in data["fields"].items()},
                "splits": {name: SplitInfo.from_json(split) for name, split in data["splits"].items()},
                **{name: StoredFile(**data[name]) for name in _FILES if data[name]},
            }
            return cls(**{**data, **parts})
        except (RecursionError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise StoreError(f"{path} is not a readable manifest ({type(error).__name__}: {error}).") from error
