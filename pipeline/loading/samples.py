"""The samples of one split, by number."""

from dataclasses import replace
from typing import Any

import numpy as np

from pipeline.errors import StoreError
from pipeline.loading.buffers import Buffers
from pipeline.loading.memory import MappedFiles, StoredArray
from pipeline.loading.order import Order, Positions
from pipeline.loading.reader import Block, Reader
from pipeline.loading.sequences import Sequences
from pipeline.loading.steps import Fitted
from pipeline.store import index
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Fields, packing
from pipeline.store.runs import expand
from pipeline.store.tables import read_table
from pipeline.store.version import Version


class Samples:
    """Maps its files at once, so it keeps working whatever later happens to their names."""

    def __init__(self, folder: DatasetFolder, version: Version, split: str, fitted: Fitted | None = None) -> None:
        self.folder, self.version, self.split = folder, version, split
        info = version.splits[split]
        self._size = info.samples
        ids = version.ids and read_table(folder.path(version.ids))
        fitted = fitted or Fitted(version.vocabularies, version.ranges, ids)
        self.reader = Reader(folder, read_table(folder.path(version.chunks)), version.fields, fitted)
        self.fields, self.name = version.fields, f"{folder.root.name}/{split}"
        self.packing, self._buffers = packing(version.fields), Buffers(most=24)
        files, self._index = MappedFiles([folder.path(info.index)]), {}
        for name, layout in index.LAYOUTS.items():
            offset, rows = np.array([block.get(name, [0, 0]) for block in info.blocks], np.int64).reshape(-1, 2).T
            self._index[name] = StoredArray("index", layout, files, np.zeros_like(rows), offset, rows)

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.folder, self.version, self.split)  # Addresses mean nothing in another process.

    @property
    def parts(self) -> list["Samples"]:
        return [self]

    def with_fields(self, fields: Fields) -> "Samples":
        return Samples(self.folder, replace(self.version, fields=dict(fields)), self.split)

    def expect(self, numbers: Positions) -> None:
        """Asks the disk for these samples, in its own order, and doesn't wait."""
        first, second = self._places(np.sort(numbers))
        if self.packing:
            chunk, row, length = first.T
            runs = [array.locate(chunk, row) for array in self.reader.arrays.values()]
        else:
            runs, length = list(self.reader.locate(first, second).values()), np.ones(1, np.int64)
        for each in runs:
            each.expect(length)

    def block(self, numbers: Positions) -> Block | Sequences:
        first, second = self._places(numbers)
        if self.packing:
            return Sequences(self.fields, self.reader.arrays, self._buffers, first, second)
        return self.reader.block(first, second)

    def _places(self, numbers: Positions) -> tuple[Positions, Positions]:
        """Each sample's chunk and row. For sequences: all their pieces, and how many each has."""
        part = numbers // index.BLOCK
        first, second = self._index["place"].locate(part, numbers - part * index.BLOCK).read().T.astype(np.int64, "C")
        if not self.packing:
            return first, second
        if len(second) and not 0 < second.min() <= second.max() <= self.packing[1]:
            raise StoreError("The dataset is damaged: a sequence has no pieces, or more than it has tokens.")
        return self._index["piece"].locate(np.repeat(part, second), expand(first, second)).read().astype(
            np.int64
        ), second

    def spread(self, count: int) -> Positions:
        """The numbers of up to this many samples, from all over the split, and the same each time."""
        return Order(len(self), 0).at(0, np.arange(min(len(self), count)))
