"""Which files hold a version's arrays, and mappings of just those that are needed.

On a disk those files are the shards. In a bucket they are the shards' pieces, each of which is downloaded by itself.
"""

import weakref
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.errors import StoreError, count
from pipeline.loading.memory import MappedFiles, StoredArray
from pipeline.machine import most_mappings
from pipeline.store import cache
from pipeline.store.chunks import CHUNKS, Piece, StoredFile, as_chunks, distinct_files
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import Layout
from pipeline.store.runs import Whole, offsets
from pipeline.store.tables import distinct, numbers, or_else

Mask = NDArray[np.bool_]
Arrays = dict[str, StoredArray]


class _Places(NamedTuple):
    """Of one array, by chunk."""

    file: Whole
    offset: Whole
    rows: Whole


class _Mapping(MappedFiles):
    def __init__(self, shards: "Shards", chosen: Mask, wait: bool) -> None:
        files = [shards.files[at] for at in np.flatnonzero(chosen).tolist()]
        self._held, self.chosen = shards.folder.hold(files, wait), chosen
        super().__init__(self._held.paths)


class Shards:
    """Safe to share between threads, and between a version's splits, which then share their mappings."""

    def __init__(self, folder: DatasetFolder, table: StoredFile) -> None:
        self.folder, remote = folder, folder.files.is_remote
        chunks = as_chunks(folder.table(table)) if remote else folder.table(table, ("shard", "arrays"))
        try:
            chunks = chunks.cast(pa.schema(CHUNKS.field(name) for name in chunks.column_names))
            self._locate(chunks)
        except (pa.ArrowException, KeyError, ValueError, TypeError, IndexError) as error:
            raise StoreError(f"{folder.where(table)} is damaged: {error}") from error
        self._mappings = list[weakref.ref[_Mapping]]()

    def _locate(self, chunks: pa.Table) -> None:
        shards, shard_of_chunk = distinct_files(chunks["shard"])
        lists = chunks["arrays"].combine_chunks()
        entries, chunk = lists.flatten(), numbers(pc.list_parent_indices(lists))
        file, offset, rows = shard_of_chunk[chunk], numbers(entries.field("offset")), numbers(entries.field("rows"))
        if (file < 0).any():
            raise ValueError("an array is in no shard")
        self.files: list[StoredFile] | list[Piece] = shards
        if "pieces" in chunks.column_names:
            self.files, file, offset = _in_pieces(shards, shard_of_chunk, chunks["pieces"], file, offset)
        self.sizes, self.chunks = np.array([each.size for each in self.files], np.int64), len(chunks)
        names, name_of_entry = distinct(entries.field("name"))
        self._places = {}
        for code, name in enumerate(names.to_pylist()):
            found = name_of_entry == code
            self._places[name] = places = _Places(*np.zeros((3, len(chunks)), np.int64))
            for column, values in zip(places, (file, offset, rows), strict=True):
                column[chunk[found]] = values[found]

    def needed(self, names: Iterable[str], chunk: Whole | slice = slice(None)) -> Mask:
        """The files that hold these arrays of these chunks."""
        chosen = np.zeros(len(self.files), bool)
        if not isinstance(chunk, slice) and len(chunk) and not 0 <= chunk.min() <= chunk.max() < self.chunks:
            raise StoreError(f"{self.folder} is damaged: a sample lies in a chunk that there is not.")
        for places in filter(None, map(self._places.get, names)):
            chosen[places.file[chunk][places.rows[chunk] != 0]] = True
        return chosen

    @cached_property
    def room(self) -> tuple[float, int]:
        """The bytes and the files that can be mapped at once."""
        # A part of the cache is left for the windows of a split that is read meanwhile.
        return 0.85 * cache.capacity() if self.folder.files.is_remote else np.inf, most_mappings()

    def fit(self, chosen: Mask) -> bool:
        return bool(self.sizes[chosen].sum() <= self.room[0] and chosen.sum() <= self.room[1])

    def is_here(self, file: int) -> bool:
        return not self.folder.files.is_remote or cache.has(self.folder.download(self.files[file]))

    def arrays(self, layouts: Mapping[str, Layout], chosen: Mask, wait: bool = True) -> Arrays:
        """Downloads and maps those files. The arrays have no rows in any others."""
        if chosen.sum() > self.room[1]:
            raise StoreError(
                f"{self.folder} would have {count(int(chosen.sum()), 'file')} mapped at once, and a process gets "
                f"{self.room[1]:,}. Set `shuffle_buffer`, or a smaller one, or raise the system's vm.max_map_count."
            )
        live = [mapping for each in self._mappings if (mapping := each())]
        # Only the very same files, since a larger mapping would be kept from eviction for longer.
        if (mapping := next((each for each in live if np.array_equal(each.chosen, chosen)), None)) is None:
            mapping = _Mapping(self, chosen, wait)
            self._mappings = list(map(weakref.ref, [*live, mapping]))
        place, arrays = np.append(np.cumsum(chosen) - 1, 0), {}
        for name, layout in layouts.items():
            file, offset, rows = self._places.get(name) or np.zeros((3, self.chunks), np.int64)
            arrays[name] = StoredArray(name, layout, mapping, place[file], offset, rows * np.append(chosen, 0)[file])
        return arrays


def _in_pieces(
    shards: list[StoredFile], shard_of_chunk: Whole, column: pa.ChunkedArray, shard: Whole, offset: Whole
) -> tuple[list[Piece], Whole, Whole]:
    """All pieces, and for each of these places in shards, its piece and its offset there."""
    lists = column.combine_chunks()
    entries, home = lists.flatten(), shard_of_chunk[numbers(pc.list_parent_indices(lists))]
    bases = offsets(np.array([each.size + 1 for each in shards], np.int64))  # As if the shards lay end to end.
    starts, firsts = np.unique(bases[home] + or_else(entries.field("start"), 0), return_index=True)
    described = zip(starts.tolist(), home[firsts].tolist(), (entries[at] for at in firsts.tolist()), strict=True)
    pieces = {at: Piece(shards[number].path, **entry.as_py()) for at, number, entry in described}
    pieces |= {int(bases[at]): Piece(*shards[at], 0) for at in set(range(len(shards))) - set(home.tolist())}
    starts, offset = np.array(sorted(pieces), np.int64), bases[shard] + offset
    piece = np.searchsorted(starts, offset, side="right") - 1
    return [pieces[at] for at in starts.tolist()], piece, offset - starts[piece]
