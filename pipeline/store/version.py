"""The format of `manifest.json`."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pipeline.errors import StoreError
from pipeline.store.atomic import as_json
from pipeline.store.chunks import StoredFile
from pipeline.store.digests import digest
from pipeline.store.fields import FIELD_SHAPE, Field, fields_to_json
from pipeline.store.index import Blocks
from pipeline.store.shapes import check_shape

FORMAT = 1
VERSION = re.compile("[0-9a-f]{16}")
SPLIT_WORDS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation", "dev", "eval"),
    "test": ("test", "testing"),
}
"""What people call each split, in a column or a file's name."""
SPLITS = tuple(SPLIT_WORDS)
_MOST_SAMPLE_BYTES = 1 << 31  # A Parquet page holds no more.
_FILES = ("records", "chunks", "ids")


def splits_meant(words: Sequence[str]) -> list[str]:
    """Others stay as they are. Beside another word for val, and none for test, `eval` is test."""
    meant = [next((split for split, known in SPLIT_WORDS.items() if word in known), word) for word in words]
    if "test" not in meant and any(word != "eval" and each == "val" for word, each in zip(words, meant, strict=True)):
        return ["test" if word == "eval" else each for word, each in zip(words, meant, strict=True)]
    return meant


Vocabularies = dict[str, list[Any]]
Ranges = dict[str, dict[str, float]]
"""By column: `min`, `max`, `mean` and `std`."""


_FILE = {"path": str, "size": int, "sha256": str}
_SHAPE = {
    "version": VERSION,
    **dict.fromkeys(("created", "recipe", "code"), str),
    "options": dict,
    "metadata": [str],
    "fields": {str: FIELD_SHAPE},
    "vocabularies": {str: list},
    "ranges": {str: dict.fromkeys(("min", "max", "mean", "std"), float)},
    "splits": {str: {"records": int, "samples": int, "failed": int, "index": _FILE, "blocks": [{str: [int]}]}},
    **dict.fromkeys(("records", "chunks"), _FILE),
    "ids": (None, _FILE),
}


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

    @classmethod
    def parse(cls, content: bytes, path: str) -> "Version":
        try:
            data = json.loads(content)
            if (found := data["format"]) != FORMAT:
                raise StoreError(
                    f"{path} has format {found!r}, and this release reads format {FORMAT}. Upgrade shardwright."
                )
            if data.pop("checksum") != digest(data):
                raise StoreError(f"{path} does not match its checksum. `pipeline build` writes the current one again.")
            del data["format"]
            check_shape(data, _SHAPE)
            parts = {
                "fields": {name: Field.from_json(field) for name, field in data["fields"].items()},
                "splits": {name: SplitInfo.from_json(split) for name, split in data["splits"].items()},
                **{name: StoredFile(**data[name]) for name in _FILES if data[name] is not None},
            }
            version = cls(**{**data, **parts})
            if "train" not in data["splits"] or not data["fields"]:
                raise ValueError("it has no train split, or no fields")
            if any(field.sample_bytes > _MOST_SAMPLE_BYTES for field in version.fields.values()):
                raise ValueError("a field has an impossible shape")
            return version
        except (RecursionError, ValueError, TypeError, KeyError, AttributeError) as error:
            raise StoreError(f"{path} is not a readable manifest ({type(error).__name__}: {error}).") from error
