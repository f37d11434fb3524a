"""The samples of one split, by number."""

from typing import Any

import numpy as np

from pipeline.loading.memory import MappedFiles, StoredArray
from pipeline.loading.order import Positions
from pipeline.loading.reader import Block, Reader
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Layout
from pipeline.store.tables import read_table
from pipeline.store.version import INDEX_BLOCK, Version


class Samples:
    """Maps its files at once, so it keeps working whatever later happens to their names."""

    def __init__(self, folder: DatasetFolder, version: Version, split: str) -> None:
        self.folder, self.version, self.split = folder, version, split
        info = version.splits[split]
        self._size = info.samples
        chunks = read_table(folder.path(version.chunks))
        self.reader = Reader(folder, chunks, version.fields, version.vocabularies)
        blocks = np.arange(len(info.offsets))
        self._index = StoredArray(
            "index",
            Layout("int32", (2,)),
            MappedFiles([folder.path(info.index)]),
            file=np.zeros_like(blocks),
            offset=np.array(info.offsets, np.int64),
            rows=np.minimum(info.samples - blocks * INDEX_BLOCK, INDEX_BLOCK),
        )

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.folder, self.version, self.split)  # Addresses mean nothing in another process.

    def block(self, numbers: Positions) -> Block:
        piece = numbers // INDEX_BLOCK
        chunk, row = self._index.locate(piece, numbers - piece * INDEX_BLOCK).read().T.astype(np.int64, "C")
        return self.reader.block(chunk, row)
