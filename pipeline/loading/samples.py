"""The samples of one split, by number."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from pipeline.errors import StoreError, as_declared
from pipeline.loading.buffers import Buffers
from pipeline.loading.memory import MappedFiles, StoredArray
from pipeline.loading.order import Order, Positions
from pipeline.loading.presence import Presence
from pipeline.loading.reader import Block, Reader
from pipeline.loading.sequences import Batch, Sequences
from pipeline.loading.shards import Arrays, Mask, Shards
from pipeline.loading.steps import Fitted
from pipeline.store import index
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Fields, layouts, packing
from pipeline.store.runs import expand
from pipeline.store.version import Version

Some = Callable[[], Iterable[Positions]]
"""Gives the numbers of some samples, in blocks."""

GLANCE = 256 << 20
"""The most bytes that are downloaded for a look at a split, or for one stretch of reading in order."""


class Samples:
    """Maps its files at once where they are all here, and then keeps working whatever happens to their names.

    Otherwise each block brings the files that it needs.
    """

    @as_declared()
    def __init__(
        self,
        folder: DatasetFolder,
        version: Version,
        split: str,
        fitted: Fitted | None = None,
        shards: Shards | None = None,
    ) -> None:
        self.folder, self.version, self.split = folder, version, split
        info = version.splits[split]
        self._size = info.samples
        fitted = fitted or Fitted(version.vocabularies, version.ranges, version.ids and folder.table(version.ids))
        self.fields, self.name = version.fields, f"{folder.name}/{split}"
        self.packing, self._buffers = packing(version.fields), Buffers(most=24)
        self._held = folder.hold([info.index])
        files, self.index = MappedFiles(self._held.paths), {}
        for name, layout in index.LAYOUTS.items():
            offset, rows = np.array([block.get(name, [0, 0]) for block in info.blocks], np.int64).reshape(-1, 2).T
            self.index[name] = StoredArray("index", layout, files, np.zeros_like(rows), offset, rows)
        self.shards, self._layouts = shards or Shards(folder, version.chunks), layouts(version.fields)
        self.reader = Reader(version.fields, fitted)
        self._presence = Presence(self.shards, self._layouts, self.shards.needed(self._layouts))
        self._presence.look()
        self._is_narrowed = False
        self._kept: Block | None = None
        self._may_keep, self._delivered = self.reader.may_keep(info.samples) and not self.packing, 0

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.folder, self.version, self.split)  # Addresses mean nothing in another process.

    @property
    def parts(self) -> list["Samples"]:
        return [self]

    @property
    def files(self) -> Mask:
        """Those that it reads, which other splits may share."""
        return self._presence.files

    @property
    def arrays(self) -> Arrays | None:
        """Once all of its files are here."""
        return self._presence.look()

    @property
    def nbytes(self) -> int:
        return int(self.shards.sizes[self.files].sum())

    def with_fields(self, fields: Fields) -> "Samples":
        return Samples(self.folder, replace(self.version, fields=dict(fields)), self.split, shards=self.shards)

    def narrow(self) -> None:
        """Leaves out the files that only other splits, or filtered records, have. That reads the whole index."""
        if self._presence.mapped is None and not self._is_narrowed:
            self._presence = Presence(self.shards, self._layouts, self.needed(lambda: counting(0, len(self))))
            self._is_narrowed = True

    def is_mapped(self) -> bool:
        """Whether reading needs no more files. It may become so."""
        if self._presence.can_fit:
            self.narrow()
        return self._presence.look() is not None

    def map_all(self) -> None:
        self.narrow()
        self._presence.fetch()

    def needed(self, some: Some) -> Mask:
        used = np.zeros(self.shards.chunks + 1, bool)
        for numbers in some():
            used[self._chunks(self._places(numbers)[0]).clip(-1, self.shards.chunks)] = True
        return self.shards.needed(self._layouts, np.flatnonzero(used))

    def bytes_needed(self, some: Some) -> int:
        return int(self.shards.sizes[self.needed(some)].sum())

    def window(self, some: Some, wait: bool = True) -> "Samples":
        """The same samples, with the files of those here and mapped. It can read only those."""
        if self._presence.mapped is not None:
            return self
        presence = Presence(self.shards, self._layouts, self.needed(some))
        presence.fetch(wait)
        result = object.__new__(Samples)  # `copy` would open the version again, as `pickle` does.
        vars(result).update(vars(self), _presence=presence, _may_keep=False)
        return result

    def expect(self, numbers: Positions) -> None:
        """Asks the disk for these samples, in its own order, and doesn't wait."""
        if (arrays := self._presence.mapped) is None:
            return
        first, second = self._places(np.sort(numbers))
        if self.packing:
            chunk, row, length = first.T
            runs = [array.locate(chunk, row) for array in arrays.values()]
        else:
            runs, length = list(self.reader.locate(arrays, first, second).values()), np.ones(1, np.int64)
        for each in runs:
            each.expect(length)

    @as_declared()
    def block(self, numbers: Positions) -> Block | Sequences:
        """A tiny split that is read again and again is finished once, and from then on only put in order."""
        if self._may_keep and self._delivered >= len(self) and not self._kept and self._presence.mapped is not None:
            self._kept = cast(Block, self._from_files(np.arange(len(self))))
        self._delivered += len(numbers)
        return self._from_files(numbers) if self._kept is None else self._kept.take(numbers)

    def _from_files(self, numbers: Positions) -> Block | Sequences:
        first, second = self._places(numbers)
        if (arrays := self.arrays) is None:
            arrays = self.shards.arrays(self._layouts, self.shards.needed(self._layouts, self._chunks(first)))
        if self.packing:
            return Sequences(self.fields, arrays, self._buffers, first, second)
        return self.reader.block(arrays, first, second)

    def _chunks(self, first: Positions) -> Positions:
        return first[:, 0] if self.packing else first

    def _places(self, numbers: Positions) -> tuple[Positions, Positions]:
        """Each sample's chunk and row. For sequences: all their pieces, and how many each has."""
        part = numbers // index.BLOCK
        first, second = self.index["place"].locate(part, numbers - part * index.BLOCK).read().T.astype(np.int64, "C")
        if not self.packing:
            return first, second
        if len(second) and not 0 < second.min() <= second.max() <= self.packing[1]:
            raise StoreError("The dataset is damaged: a sequence has no pieces, or more than it has tokens.")
        pieces = self.index["piece"].locate(np.repeat(part, second), expand(first, second)).read()
        return pieces.astype(np.int64), second

    def tokens(self) -> int:
        """Of all sequences, without padding."""
        return sum(int(self._places(numbers)[0][:, 2].sum()) for numbers in counting(0, len(self)))

    def spread(self, count: int) -> Positions:
        """The numbers of up to this many samples, from all over the split, and the same each time.

        From a large dataset in a bucket they are fewer, since each may cost a download.
        """
        numbers, most = Order(len(self), 0).at(0, np.arange(min(len(self), count))), self.shards.room[0] / 4
        while self.folder.files.is_remote and len(numbers) > 1:
            if self.bytes_needed(partial(list, [numbers])) <= min(most, 4 * GLANCE):
                break
            numbers = numbers[: len(numbers) // 2]
        return numbers

    def read(self, numbers: Positions) -> Batch:
        """Of fields that are no sequences. It takes turns with the files, where they are too many to have at once."""
        if self._presence.mapped is None and len(numbers) > 1:
            files, (size, most) = self.needed(lambda: [numbers]), self.shards.room
            if self.shards.sizes[files].sum() > min(size / 8, GLANCE) or files.sum() > most / 8:
                first, second = map(self.read, np.array_split(numbers, 2))
                return {name: np.concatenate([first[name], second[name]]) for name in first}
        return self.block(numbers).read()


def counting(start: int, stop: int, size: int = 1 << 17) -> Iterator[Positions]:
    """A range, in blocks."""
    return (np.arange(at, min(at + size, stop)) for at in range(start, stop, size))
