"""SHA-256 digests of values, columns and files."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa


def digest(*values: object) -> str:
    """Identifies JSON-like values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def file_digest(path: str | Path) -> str:
    with open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < 1 << 18:  # hashlib would first clear a buffer of that size.
            return hashlib.sha256(file.readall()).hexdigest()
        return hashlib.file_digest(file, "sha256").hexdigest()


class TextHash:
    """Of a column of text, by its values, however Arrow holds them. A null counts as empty."""

    def __init__(self) -> None:
        self._lengths, self._text = hashlib.sha256(), hashlib.sha256()

    def add(self, column: pa.ChunkedArray) -> "TextHash":
        for chunk in (chunk.cast(pa.large_string()) for chunk in column.chunks if len(chunk)):
            chunk = chunk.fill_null("") if chunk.null_count else chunk
            offsets = np.frombuffer(chunk.buffers()[1], "<i8", len(chunk) + 1, chunk.offset * 8)
            self._lengths.update(np.diff(offsets).astype("<i4").data)
            self._text.update(chunk.buffers()[2][offsets[0] : offsets[-1]])
        return self

    def parts(self) -> list[str]:
        return [self._lengths.hexdigest(), self._text.hexdigest()]


def text_digest(columns: Iterable[pa.ChunkedArray]) -> str:
    return digest([part for column in columns for part in TextHash().add(column).parts()])
