"""Gathers from many mapped files at once.

Looping over shards for each batch is twenty times slower at a few hundred shards than at one. So one
byte-strided view spans all the mappings, and a gather is a single indexing call. That view also covers
the unmapped gaps between files. It therefore never leaves this module, and it is only ever indexed
with offsets that `StoredArray` has checked.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import prod
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import StoreError
from pipeline.store.fields import Layout, Span
from pipeline.store.tables import as_arrow, numbers

Integers = NDArray[np.integer[Any]]

_ONE_ROW = Span("")
_ASKED = 128 << 10  # Linux may ignore what one hint asks for beyond this.
_NARROW, _MANY = 64, 1024  # Bytes, and values.
_WIDE = 1024  # Bytes. numpy keeps the GIL while it gathers a few items, however wide, unless they have an axis.


class MappedFiles:
    """Read-only mappings, which hold no descriptors and outlive the files' names."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths
        self._buffers = []
        for path in paths:
            try:
                with pa.memory_map(str(path)) as file:
                    self._buffers.append(file.read_buffer())
            except OSError as error:
                raise StoreError(f"{path} can't be mapped: {error}") from error
        addresses = np.array([buffer.address for buffer in self._buffers], np.int64)
        self._origin = int(addresses.min()) if paths else 0
        self.starts = addresses - self._origin
        self.sizes = np.array([buffer.size for buffer in self._buffers], np.int64)
        self._end = int((self.starts + self.sizes).max(initial=0))
        self._views: dict[tuple[int, int, int], NDArray[Any]] = {}
        self._grids: dict[tuple[int, int], NDArray[np.uint8]] = {}

    def _take(self, offsets: Integers, width: int, phase: int) -> NDArray[np.uint8]:
        """Of offsets that all leave `phase` when divided by `width`. It takes a third less time than `_gather`."""
        if (rows := self._grids.get((width, phase))) is None:  # They must be contiguous, or `take` would copy all.
            rows = self._grids[width, phase] = self._strided([(width, 1)], "|u1")[phase::width]
        return rows.take(offsets // width if width > 1 else offsets, axis=0)

    def _gather(self, offsets: Integers, width: int, runs: int, step: int) -> NDArray[np.uint8]:
        if width <= _NARROW and len(offsets) > _MANY:
            # This loop is so tight that the CPU waits for many values at once. The one below then finds them in cache.
            self._view(1, 1, 0).take(offsets)
        return np.ascontiguousarray(self._view(width, runs, step)[offsets]).view(np.uint8)

    def _view(self, width: int, runs: int, step: int) -> NDArray[Any]:
        if (view := self._views.get((width, runs, step))) is None:
            axes, item = [(runs, step)] * (runs > 1), f"|V{width}"
            if runs == 1 and width >= _WIDE:
                axes, item = [(width, 1)], "|u1"
            view = self._views[width, runs, step] = self._strided(axes, item)
        return view

    def _strided(self, axes: list[tuple[int, int]], item: str) -> NDArray[Any]:
        """Has items along these axes, each a size and a stride, at every byte."""
        reach = sum((size - 1) * stride for size, stride in axes) + np.dtype(item).itemsize
        shape, strides = zip((max(self._end - reach + 1, 0), 1), *axes, strict=True)
        interface = {"version": 3, "data": (self._origin, True), "shape": shape, "strides": strides}
        return np.asarray(SimpleNamespace(__array_interface__={**interface, "typestr": item}))

    def _expect(self, starts: Integers, ends: Integers) -> None:
        order = np.argsort(starts)
        starts, ends = starts[order], np.maximum.accumulate(ends[order])
        for path, base, size in zip(self.paths, self.starts.tolist(), self.sizes.tolist(), strict=True):
            low, high = np.searchsorted(starts, (base, base + size))
            if low == high or not hasattr(os, "posix_fadvise"):
                continue
            gaps = low + 1 + np.flatnonzero(starts[low + 1 : high] > ends[low : high - 1] + _ASKED)
            with suppress(OSError), open(path, "rb") as file:  # It is only a hint, and the name may be gone.
                for start, end in zip(starts[np.append(low, gaps)], ends[np.append(gaps, high) - 1], strict=True):
                    for at in range(start - base, min(end - base, size), _ASKED):
                        os.posix_fadvise(file.fileno(), at, _ASKED, os.POSIX_FADV_WILLNEED)

    def _join(self, offsets: Integers, sizes: Integers) -> NDArray[np.uint8]:
        if not len(offsets):
            return np.zeros(0, np.uint8)
        everything = pa.Array.from_buffers(pa.uint8(), self._end, [None, pa.foreign_buffer(self._origin, self._end)])
        joined = pa.LargeListViewArray.from_arrays(as_arrow(offsets), as_arrow(sizes), everything).flatten()
        return np.array(numbers(joined))  # Adjacent runs come as a view of the mapping, which must not escape.


class Runs:
    """The checked places of some samples' values."""

    def __init__(self, array: "StoredArray", offsets: Integers, span: Span) -> None:
        self._array, self._offsets, self._span = array, offsets, span

    def __len__(self) -> int:
        return len(self._offsets)

    def expect(self, lengths: Integers) -> None:
        """Starts the disk on these samples, each of that many spans."""
        self._array.files._expect(self._offsets, self._offsets + lengths * self._span.extent * self._array.row_bytes)

    def read(self, start: int = 0, stop: int | None = None) -> NDArray[Any]:
        """Copies those samples into a new array, one flat row each."""
        array, span, offsets = self._array, self._span, self._offsets[start:stop]
        width = (span.length or 1) * array.row_bytes
        if not len(offsets) or not width:
            return np.empty((len(offsets), (span.runs or 1) * width // array.dtype.itemsize), array.dtype)
        # Stored values are not aligned, so they are copied as bytes and only then given their type.
        if array.phase is not None and span.extent == (span.runs or 1) == 1:
            data = array.files._take(offsets, width, array.phase)
        else:
            data = array.files._gather(offsets, width, span.runs or 1, span.step * array.row_bytes)
        return data.view(array.dtype).reshape(len(offsets), -1)


class StoredArray:
    """One array that lies in many pieces, each within a mapped file."""

    def __init__(
        self, name: str, layout: Layout, files: MappedFiles, file: Integers, offset: Integers, rows: Integers
    ) -> None:
        self.name, self.files, self._shape = name, files, layout.shape
        self.dtype, self.row_bytes = np.dtype(layout.dtype), layout.row_bytes
        if self.dtype.kind not in "biuf" or self.row_bytes < 0:
            raise StoreError(f"The manifest is damaged: {name!r} is declared as {layout}.")
        used = np.flatnonzero(rows)
        room = files.sizes[file[used]] - offset[used]
        bad = (offset[used] < 0) | (rows[used] < 0) | (room < 0)
        if self.row_bytes:
            bad |= rows[used] > room // self.row_bytes
        if bad.any():
            raise StoreError(f"{files.paths[file[used][bad][0]]} is damaged: {name!r} runs past its end.")
        self._rows = rows.astype(np.int64)
        self._rooms: dict[int, NDArray[np.uint64]] = {}
        self._starts = np.zeros(len(rows), np.int64)
        self._starts[used] = files.starts[file[used]] + offset[used]
        phases = self._starts[used] % (self.row_bytes or 1)
        self.phase = int(phases[0]) if len(used) and phases.min() == phases.max() else None
        """Where all pieces lie whole rows apart, as a single one does: the offset of a row, modulo its size."""

    def locate(self, piece: Integers, start: Integers, span: Span | None = None) -> Runs:
        """Where the spans that begin at these rows of these pieces are. Refuses any that leaves its piece."""
        span = span or _ONE_ROW
        first = start.astype(np.int64, copy=False) + span.offset
        try:
            if np.count_nonzero(first.view(np.uint64) >= self._room(span).take(piece)):  # So is a negative row.
                raise self._outside()
        except IndexError:
            raise self._outside() from None
        first *= self.row_bytes
        first += self._starts.take(piece)
        return Runs(self, first, span)

    def singly(
        self, span: Span | None = None, shape: tuple[int, ...] | None = None
    ) -> Callable[[int, int], NDArray[Any]]:
        """What does `locate` and `read` for one sample, and gives it that shape, or else its own."""
        span, size = span or _ONE_ROW, self.row_bytes
        room, starts, shift, pieces = self._room(span).data, self._starts.data, span.offset, len(self._starts)
        rows = [(n, stride) for n, stride in ((span.runs, span.step * size), (span.length, size)) if n is not None]
        items = [(n, prod(self._shape[at + 1 :]) * self.dtype.itemsize) for at, n in enumerate(self._shape)]
        view = self.files._strided(rows + items, self.dtype.str)

        def read(piece: int, start: int) -> NDArray[Any]:  # It holds `self`, and so keeps the files mapped.
            if not (0 <= piece < pieces and 0 <= (row := start + shift) < room[piece]):
                raise self._outside()
            return view[starts[piece] + row * size, ...].copy()

        return read if shape in (None, view.shape[1:]) else lambda piece, start: read(piece, start).reshape(shape)

    def joining(self) -> Callable[..., NDArray[Any]]:
        """What does `ragged` for one sample's few runs."""
        rows, starts, size, dtype = self._rows.data, self._starts.data, self.row_bytes, self.dtype
        view, pieces = self.files._strided([], "|u1").data, len(starts)

        def read(*runs: Sequence[int]) -> NDArray[Any]:
            data = bytearray()
            for piece, row, length in zip(*runs, strict=True):
                if not (0 <= piece < pieces and 0 <= row < row + length <= rows[piece]):
                    raise self._outside()
                start = starts[piece] + row * size
                data += view[start : start + length * size]
            return np.frombuffer(data, dtype)

        return read

    def _room(self, span: Span) -> NDArray[np.uint64]:
        """At how many rows of each piece it can start."""
        if min(span.step, span.length or 1, span.runs or 1) < 0:
            raise self._outside()
        if (room := self._rooms.get(extent := span.extent)) is None:
            room = self._rooms[extent] = np.maximum(self._rows - extent + 1, 0).view(np.uint64)
        return room

    def _outside(self) -> StoreError:
        return StoreError(f"The dataset is damaged: a sample points outside the array {self.name!r}.")

    def ragged(self, piece: Integers, start: Integers, length: Integers) -> NDArray[Any]:
        """Runs of one row or more, end to end."""
        first, last = (self.locate(piece, row)._offsets for row in (start, start + length - 1))
        return self.files._join(first, np.maximum(last - first, 0) + self.row_bytes).view(self.dtype)
