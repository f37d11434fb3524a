"""One sample at a time. The calls that a block shares among thousands would take ten times as long as the reading."""

from bisect import bisect_right
from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import from_numpy

from pipeline.errors import as_declared
from pipeline.loading.memory import StoredArray
from pipeline.loading.mixing import Mixture
from pipeline.loading.reader import FieldReader
from pipeline.loading.samples import Samples
from pipeline.loading.sequences import check_lengths, fill, pack_of
from pipeline.store.index import BLOCK

Tensors = dict[str, torch.Tensor]
Pair = tuple[Tensors, Tensors]
Single = Callable[[int], Pair]


def singly(samples: Samples | Mixture) -> Single | None:
    """What reads a sample by its number. None while some files are still to come."""
    if any(part.arrays is None for part in samples.parts):
        return None
    with as_declared():
        parts = [(_sequence if part.packing else _sample)(part) for part in samples.parts]
    starts = [0, *accumulate(map(len, samples.parts))]

    def mixed(number: int) -> Pair:
        part = bisect_right(starts, number) - 1
        return parts[part](number - starts[part])

    return mixed if len(parts) > 1 else parts[0]


def _sample(samples: Samples) -> Single:
    arrays: Mapping[str, StoredArray] = samples.arrays or {}
    starts = {name: field.span.start if field.span else None for name, field in samples.fields.items()}
    order = [None, *{each for each in starts.values() if each}]
    place = samples.index["place"].singly()
    finders = [arrays[each].singly() for each in order if each]
    fields = [
        (field.target, name, _field(samples.reader.by_field[name], arrays[field.array]), order.index(starts[name]))
        for name, field in samples.fields.items()
    ]

    def read(number: int) -> Pair:
        try:
            chunk, row = place(number // BLOCK, number % BLOCK).tolist()
            rows = [row]
            sample: Pair = {}, {}
            for find in finders:
                rows.append(find(chunk, row).item(0))
            for side, name, values, start in fields:
                sample[side][name] = from_numpy(values(chunk, rows[start]))
        except Exception:
            with as_declared():  # Entering it for each sample would cost a tenth.
                raise
        return sample

    return read


def _sequence(samples: Samples) -> Single:
    place, find = samples.index["place"].singly(), samples.index["piece"].joining()
    arrays = {name: array.joining() for name, array in (samples.arrays or {}).items()}
    fields = [(f.target, name, f.array, pack_of(f), np.dtype(f.dtype)) for name, f in samples.fields.items()]
    most = next(iter(samples.fields.values())).shape[0]

    def read(number: int) -> Pair:
        try:
            first, count = place(block := number // BLOCK, number % BLOCK).tolist()
            pieces = find((block,), (first,), (count,)).tolist()
            chunks, rows, lengths = pieces[::3], pieces[1::3], pieces[2::3]
            *firsts, total = accumulate(lengths, initial=0)
            check_lengths(min(lengths), total, most)
            stored = {name: join(chunks, rows, lengths) for name, join in arrays.items()}
            sample: Pair = {}, {}
            for side, name, array, step, dtype in fields:
                fill(out := np.empty(most if step.fixed else total, dtype), step, stored[array], firsts, lengths, total)
                sample[side][name] = from_numpy(out)
        except Exception:
            with as_declared():
                raise
        return sample

    return read


def _field(reader: FieldReader, array: StoredArray) -> Callable[[int, int], NDArray[Any]]:
    """What reads the values that start at a row of a chunk."""
    field, kernel, shape = reader.field, reader.kernel, reader.field.memory_shape
    rows = shape[: field.span.axes if field.span else 0]
    dtype, stored = np.dtype(field.dtype), array.singly(field.span, rows + field.layout.shape)

    def finished(chunk: int, start: int) -> NDArray[Any]:
        kernel(stored(chunk, start), chunk, out := np.empty(shape, dtype))  # type: ignore[misc]
        return out

    read, axes = finished if kernel else stored, (-1, *range(len(shape) - 1))
    return (lambda chunk, start: read(chunk, start).transpose(axes)) if field.channels_last else read
