"""Sampling by weight."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from pipeline.errors import suggest
from pipeline.loading.order import Positions, keyed_fraction
from pipeline.loading.origins import Origins
from pipeline.loading.samples import Samples, counting
from pipeline.store.records import find_column
from pipeline.store.runs import Whole, offsets
from pipeline.store.tables import as_arrow, distinct, or_else


class Weights:
    """Lays the samples end to end, each as wide as its weight, and takes evenly spaced points along them.

    An epoch keeps its length, and holds each sample its due number of times, rounded up or down by chance.
    Neighbouring slots give neighbouring samples, so a buffered shuffle still reads in long runs.
    """

    def __init__(self, name: str, counts: Whole, weights: NDArray[np.float64]) -> None:
        """Takes runs of samples, and the weight of each sample of a run."""
        if not (np.isfinite(weights).all() and weights.min(initial=0) >= 0 and (weights * counts).any()):
            raise ValueError(f"Weights must be finite, not negative and not all zero, unlike those of {name}.")
        used = (weights > 0) & (counts > 0)
        self.name, self._size = name, int(counts.sum())
        self._firsts, self._counts, self._weights = offsets(counts)[used], counts[used], weights[used]
        self._edges = np.append(0, np.cumsum(self._weights * self._counts))

    def samples(self, slots: Positions, key: str) -> Positions:
        points = (slots + keyed_fraction(key)) * (self._edges[-1] / self._size)
        run = np.minimum(np.searchsorted(self._edges, points, side="right"), len(self._counts)) - 1
        within = ((points - self._edges[run]) / self._weights[run]).astype(np.int64)
        found: Positions = self._firsts[run] + np.minimum(within, self._counts[run] - 1)
        return found

    def runs(self) -> tuple[Whole, NDArray[np.float64]]:
        """As they were given, but adding up to 1."""
        bounds = np.append(np.stack([self._firsts, self._firsts + self._counts], axis=1), self._size)
        weights = np.stack([np.zeros_like(self._weights), self._weights / self._edges[-1]], axis=1)
        return np.diff(bounds, prepend=0), np.append(weights, 0)


def weigh(samples: Samples, by: str, balance: bool) -> Weights:
    counts, values = _values(samples, by)
    if balance:
        classes = distinct(values)[1]
        return Weights(f"balance({by})", counts, 1 / np.maximum(np.bincount(classes, counts), 1)[classes])
    if not (pa.types.is_integer(values.type) or pa.types.is_floating(values.type)):
        raise ValueError(f"weight() needs numbers, and {by!r} holds {values.type}. balance() takes classes.")
    return Weights(f"weight({by})", counts, or_else(values, 0).astype(np.float64))


def _values(samples: Samples, name: str) -> tuple[Whole, Any]:
    """Of a field with one value a sample, or else of a metadata column; and how many samples have each in turn."""
    version = samples.version
    single = [each for each, field in version.fields.items() if field.shape in ((), (1,))]
    if name in single:
        alone = samples.with_fields({name: version.fields[name]})
        values = np.concatenate([alone.read(block)[name].ravel() for block in counting(0, len(samples))])
        return np.ones(len(values), np.int64), as_arrow(values)
    if (column := find_column(name, version.metadata)) is None:
        known = suggest(name, [*single, *version.metadata])
        raise ValueError(f"{name!r} is neither a field of one value nor a metadata column. {known}")
    counts, records = Origins(samples.folder, version).of_split(samples.split, [column])
    return counts, records[1]
