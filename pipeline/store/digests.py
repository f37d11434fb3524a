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


def text_digest(columns: Iterable[pa.ChunkedArray]) -> str:
    """Identifies columns of text by their values, however Arrow holds them. A null counts as empty."""
    parts = []
    for column in columns:
        lengths, text = hashlib.sha256(), hashlib.sha256()
        for chunk in column.chunks:
            chunk = chunk.cast(pa.large_string()).fill_null("")
            if len(chunk):
                offsets = np.frombuffer(chunk.buffers()[1], "<i8", len(chunk) + 1, chunk.offset * 8)
                lengths.update(np.diff(offsets).astype("<i4").data)
                text.update(chunk.buffers()[2][offsets[0] : offsets[-1]])
        parts += [lengths.hexdigest(), text.hexdigest()]
    return digest(parts)
