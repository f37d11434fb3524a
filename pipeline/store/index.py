"""A split's index: where each of its samples lies, in order."""

from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pipeline.store.arrays import Arrays, ArrayWriter
from pipeline.store.fields import Layout, Pack
from pipeline.store.runs import Whole, expand, in_blocks, offsets

BLOCK = 1 << 20
"""Samples in each row of the file, but for the last."""

LAYOUTS = {"place": Layout("int32", (2,)), "piece": Layout("int32", (3,))}
"""A place is a chunk and a row. For sequences it is a first piece and a count; a piece is a chunk, row and length."""

Blocks = list[dict[str, list[int]]]
"""The byte offset and the rows of each array, by block."""


def write_index(
    path: Path, chunk: Whole, first: Whole, rows: Whole, sequences: tuple[Pack, int] | None
) -> tuple[Blocks, Whole]:
    """Takes the run of rows of each record. Also returns how many samples start in each."""
    blocks: Iterator[Arrays]
    if sequences:
        record, start, length, bounds = _pieces(rows.astype(np.int64), sequences[0].join, sequences[1])
        pieces = np.stack([chunk[record], first[record] + start, length], axis=1, dtype=np.int32)
        blocks = (_sequences(pieces, bounds[at : at + BLOCK + 1]) for at in range(0, len(bounds) - 1, BLOCK))
        rows = np.bincount(record[bounds[:-1]], minlength=len(rows))
    elif len(rows) and rows.min() == rows.max() == 1:
        cuts = (slice(at, at + BLOCK) for at in range(0, len(rows), BLOCK))
        blocks = ({"place": np.stack([chunk[cut], first[cut]], axis=1, dtype=np.int32)} for cut in cuts)
    else:
        runs = in_blocks(first, rows, BLOCK)
        blocks = ({"place": np.stack([chunk[record], row], axis=1, dtype=np.int32)} for record, row in runs)
    writer, sizes = ArrayWriter(path), []
    for block in blocks if rows.any() else [{"place": np.zeros((0, 2), np.int32)}]:
        writer.add(block)
        sizes.append({name: len(values) for name, values in block.items()})
    places = zip(writer.close(), sizes, strict=True)
    return [{name: [at[name], size[name]] for name in size} for at, size in places], rows


def _sequences(pieces: NDArray[np.int32], bounds: Whole) -> Arrays:
    place = np.stack([bounds[:-1] - bounds[0], np.diff(bounds)], axis=1, dtype=np.int32)
    return {"place": place, "piece": pieces[bounds[0] : bounds[-1]]}


def _pieces(tokens: Whole, join: str, size: int) -> tuple[Whole, Whole, Whole, Whole]:
    """Each piece's record, start within it and length, and the piece at which each sample starts."""
    lead = offsets(tokens) % size if join == "fill" else np.zeros_like(tokens)  # Taken already, of the first sample.
    counts = np.where(tokens > 0, -(-(lead + tokens) // size), 0)
    record = np.repeat(np.arange(len(tokens)), counts)
    edge = expand(np.zeros_like(counts), counts) * size - lead[record]
    start = np.maximum(edge, 0)
    length = np.minimum(edge + size, tokens[record]) - start
    if join != "whole":
        return record, start, length, np.append(np.flatnonzero(edge >= 0), len(record))
    following, bounds = np.searchsorted(np.cumsum(length), offsets(length) + size, side="right"), array("q", [0])
    while bounds[-1] < len(record):
        bounds.append(int(following[bounds[-1]]))
    return record, start, length, np.array(bounds)
