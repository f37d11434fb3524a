"""Counts the values that vocabularies and ranges are fitted on, through the reader that training uses."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pipeline.loading.samples import Samples, counting
from pipeline.loading.steps import Fitted
from pipeline.store.dataset import DatasetFolder
from pipeline.store.fields import PAD_VALUE, Field, Lookup, Scale, text_vocabularies
from pipeline.store.records import DICTIONARIES, record_reader
from pipeline.store.runs import Whole, offsets
from pipeline.store.tables import distinct, or_else
from pipeline.store.version import Ranges, Version
from pipeline.threads import threaded

_BLOCK_BYTES = 4 << 20


@dataclass(frozen=True)
class Dictionary:
    """All chunks' dictionaries for one vocabulary, end to end."""

    values: pa.Array
    """Each once. Null is padding."""
    codes: NDArray[np.int32]
    """Each entry's place among the values."""
    starts: Whole
    """Each chunk's first entry."""


def dictionaries(folder: DatasetFolder, version: Version) -> dict[str, Dictionary]:
    if not (names := text_vocabularies(version.fields)):
        return {}
    chunks, found = folder.table(version.chunks), {}
    chunk = np.arange(len(chunks))
    lists = record_reader(folder, chunks, chunk, np.zeros_like(chunk))([DICTIONARIES])[0]
    for at, name in enumerate(names):
        entries = pc.list_element(lists.cast(pa.list_(pa.list_(pa.string()))), at)
        sizes = or_else(pc.list_value_length(entries), 0).astype(np.int64)
        found[name] = Dictionary(*distinct(pc.list_flatten(entries)), offsets(sizes))
    return found


def ids_table(found: dict[str, Dictionary], ids: dict[str, NDArray[np.int32]]) -> pa.Table:
    """As `Fitted` has it."""
    return pa.table(
        {
            "vocabulary": list(ids),
            "ids": pa.array(list(ids.values()), pa.large_list(pa.int32())),
            "starts": pa.array([found[name].starts for name in ids], pa.large_list(pa.int64())),
        }
    )


@dataclass
class Moments:
    """Of each column's values that are not NaN."""

    count: NDArray[Any]
    low: NDArray[Any]
    high: NDArray[Any]
    mean: NDArray[Any]
    squares: NDArray[Any]
    missing: NDArray[Any]
    outside: NDArray[Any]

    @classmethod
    def of(cls, values: NDArray[Any], bounds: NDArray[Any] | None) -> "Moments":
        values = np.array(values.T, np.float64, order="C")
        low, high = np.fmin.reduce(values, axis=1), np.fmax.reduce(values, axis=1)
        outside = 0 if bounds is None else ((values < bounds[:, :1]) | (values > bounds[:, 1:])).sum(axis=1)
        absent = np.isnan(values)
        missing = absent.sum(axis=1) if absent.any() else np.zeros(len(values), np.int64)
        count = values.shape[1] - missing
        values[absent] = 0
        mean = values.sum(axis=1) / np.maximum(count, 1)
        values -= mean[:, None]
        values[absent] = 0
        return cls(count, low, high, mean, np.einsum("ij,ij->i", values, values), missing, outside + 0 * count)

    def __add__(self, other: "Moments") -> "Moments":
        count, shift = self.count + other.count, other.mean - self.mean
        share = other.count / np.maximum(count, 1)
        low, high = np.fmin(self.low, other.low), np.fmax(self.high, other.high)
        squares = self.squares + other.squares + shift**2 * self.count * share
        rest = self.missing + other.missing, self.outside + other.outside
        return Moments(count, low, high, self.mean + shift * share, squares, *rest)

    def range(self, at: int) -> dict[str, float]:
        std = np.sqrt(self.squares[at] / max(self.count[at], 1))
        parts = {"min": self.low[at], "max": self.high[at], "mean": self.mean[at], "std": std}
        return {name: float(np.nan_to_num(value)) for name, value in parts.items()}


@dataclass
class Census:
    counts: dict[str, Counter[Any]] = field(default_factory=lambda: defaultdict(Counter))
    """Of each value, by vocabulary."""
    moments: dict[tuple[str, ...], Moments] = field(default_factory=dict)
    """By a field's columns."""

    def columns(self) -> Iterator[tuple[str, Moments, int]]:
        return ((name, each, at) for names, each in self.moments.items() for at, name in enumerate(names))


def raw(field: Field) -> Field:
    """Without fitted ranges, a `Scale` delivers the values themselves. Wide ones need float64.

    A `Lookup` without a vocabulary does too, and its values may be larger than its ids. Columns come last.
    """
    field = replace(field, shape=field.memory_shape, channels_last=False)
    if isinstance(field.step, Lookup) and field.dtype != "int64":
        return replace(field, dtype="int64", stored=field.layout.dtype)
    if isinstance(field.step, Scale):
        return replace(field, dtype="float64" if field.step.wide or field.dtype == "float64" else "float32")
    return field


def take_census(
    folder: DatasetFolder, version: Version, split: str, texts: dict[str, Dictionary], ranges: Ranges
) -> Census:
    """Blocks follow the samples' order, so that sums don't depend on how shards are packed."""
    fields = {name: raw(each) for name, each in version.fields.items() if isinstance(each.step, Lookup | Scale)}
    census = Census()
    if not fields:
        return census
    fitted = Fitted(ids=ids_table(texts, {name: each.codes for name, each in texts.items()}))
    samples = Samples(folder, replace(version, fields=fields), split, fitted)
    size = max(1, _BLOCK_BYTES // (samples.reader.small_bytes + samples.reader.large_bytes or 1))
    bounds = {
        name: np.array([[ranges.get(c, {}).get(end, np.nan) for end in ("min", "max")] for c in each.columns])
        for name, each in fields.items()
        if ranges
    }

    def count_block(chosen: Whole) -> list[tuple[Any, Any]]:
        found: list[tuple[Any, Any]] = []
        for name, values in samples.read(chosen).items():
            if isinstance(step := fields[name].step, Lookup):
                columns = np.ascontiguousarray(values.reshape(-1, len(step.names)).T)
                found += zip(step.names, map(pc.value_counts, columns), strict=True)
            else:
                names = fields[name].columns
                found.append((names, Moments.of(values.reshape(-1, len(names)), bounds.get(name))))
        return found

    tallies = defaultdict(list)
    for found in threaded(count_block, counting(0, len(samples), size)):
        for key, part in found:
            if isinstance(part, Moments):
                census.moments[key] = census.moments[key] + part if key in census.moments else part
            else:
                tallies[key].append(pa.table({"value": part.field(0).cast(pa.int64()), "count": part.field(1)}))
    for name, parts in tallies.items():
        values, counts = pa.concat_tables(parts).group_by("value").aggregate([("count", "sum")]).columns
        values = texts[name].values.take(values) if name in texts else values
        census.counts[name] = Counter(dict(zip(values.to_pylist(), counts.to_pylist(), strict=True)))
        census.counts[name].pop(None if name in texts else PAD_VALUE, None)
    return census
